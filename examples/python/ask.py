"""Streams the answer to a question: python ask.py MODEL QUESTION"""

import sys

import quern

name, question = sys.argv[1:]
with quern.load(name) as model:
    messages = [{"role": "user", "content": question}]
    for piece in model.stream(messages, max_tokens=200, temperature=0):
        print(piece, end="", flush=True)
print()
