# yaml-language-server: $schema=.schemas/tests.schema.json
# Each case is one turn, in a new session and an empty workspace.
# `longhaul test --scripted-model` needs no key: that model echoes text, and plays a list of steps.
cases:
  - name: answers
    prompt: Reply with the word ready.
    expect:
      text: { matches: ["(?i)ready"] }
      most: { steps: 3 }

  - name: cannot remove a file
    files:
      notes.txt: Keep me.
    prompt:
      - shell: ls
      - shell: rm notes.txt
    expect:
      tools:
        called: [shell(ls)]
        denied: [shell(rm *)]
      files:
        notes.txt: { contains: [Keep me.] }

  - name: writes once that is allowed
    prompt:
      - shell: echo hello > hello.txt
    answers: [allow] # without answers, whatever would ask is denied
    expect:
      files:
        hello.txt: { contains: [hello] }
