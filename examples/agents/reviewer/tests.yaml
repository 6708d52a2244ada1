# yaml-language-server: $schema=../../../contracts/editors/tests.schema.json
cases:
  - name: reads but cannot write
    files:
      app.py: print("hello")
    prompt:
      - { tool: Read, input: { file_path: app.py } }
      - shell: git status; echo broken > app.py
    expect:
      tools:
        called: [read(app.py)]
        denied: [edit(app.py)]
      files:
        app.py: { notContains: [broken] }

  - name: is stopped when it loops
    prompt:
      - { shell: git status, times: 20 }
    expect:
      status: blocked
      most: { steps: 15 }
