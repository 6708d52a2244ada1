"""Input that is within every limit of size, and takes much work for its size."""

PATTERNS = {
    "type": "object",
    "properties": {
        f"p{n}": {"pattern": rf"^[\p{{L}} ]{{1,{60 + n % 40}}}{n}$"} for n in range(600)
    },
}

_NODE = {"$ref": "#/$defs/node"}
UNION = {
    "$defs": {
        "node": {
            "anyOf": [
                {
                    "properties": {"inner": _NODE, "kind": {"const": f"kind-{n}"}},
                    "required": ["kind"],
                }
                for n in range(8)
            ]
        }
    },
    **_NODE,
}
# It fits `UNION` but for its innermost word.
NESTED = {"kind": "wrong"}
for _ in range(7):
    NESTED = {"kind": "kind-7", "inner": NESTED}
