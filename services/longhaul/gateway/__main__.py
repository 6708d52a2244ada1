"""`python -m longhaul.gateway` prints the OpenAPI document."""

import json

from longhaul.gateway.app import api

print(json.dumps(api().openapi(), indent=2))
