#!/usr/bin/env python3
"""Stands in for muse: plays a script's `say` and `shell` steps, and echoes any other prompt."""

import argparse
import json
import subprocess

parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["exec"])
parser.add_argument("--session-id", required=True)
parser.add_argument("--model")
parser.add_argument("prompt")
prompt = parser.parse_args().prompt.rpartition("\n\n")[2]

for step in json.loads(prompt) if prompt.startswith("[") else [{"say": prompt}]:
    if "say" in step:
        print(step["say"], flush=True)
    for call in step.get("parallel", [step]):
        if "shell" in call:
            subprocess.run(call["shell"], shell=True, stdout=subprocess.DEVNULL)
