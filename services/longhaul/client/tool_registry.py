"""Holds the tools and methods that a client has registered, and lists them for a bootstrap."""

from collections.abc import Iterable, Mapping
from typing import Any

from longhaul.client.handlers import Function, Handler, MethodHandler, ToolHandler
from longhaul_contracts import bootstrap, rpc

GivenTool = Function | bootstrap.Tool | Mapping[str, Any]


class ToolRegistry:
    def __init__(self) -> None:
        self._tools: dict[str, ToolHandler] = {}
        self._methods: dict[str, MethodHandler] = {}

    @property
    def methods(self) -> set[str]:
        """The methods whose requests this client takes."""
        return {*self._methods, *([rpc.EXECUTE_TOOL.name] if self._tools else [])}

    def add_tool(self, tool: ToolHandler) -> None:
        if (name := tool.definition.name) in self._tools:
            raise ValueError(f"There is a tool named {name} already. Give this one another `name`.")
        self._tools[name] = tool

    def add_method(self, method: str, function: Function) -> None:
        if method in self._methods:
            raise ValueError(f"Another function serves {method} already.")
        self._methods[method] = MethodHandler(function, method)

    def handler(self, method: str, tool: str | None) -> Handler | None:
        """A function that serves `tool.execute` gets the tools that have none of their own."""
        return self._tools.get(tool or "") or self._methods.get(method)

    def tools(self, given: Iterable[GivenTool] | None) -> list[GivenTool]:
        if given is None:
            given = [self._tools[name].definition for name in sorted(self._tools)]
        tools: list[GivenTool] = []
        for each in given:
            if callable(each):
                tools += (self._tools[name].definition for name in _names(each, self._tools))
            else:
                tools.append(each)
        return tools

    def serves(self, given: Iterable[Function | str] | None) -> list[str]:
        if isinstance(given, str):
            raise TypeError(f"`serves` takes a list. Pass [{given!r}].")
        if given is None:
            return sorted(filter(_needs_listing, self._methods))
        methods: list[str] = []
        for each in given:
            if callable(each):
                methods += filter(_needs_listing, _names(each, self._methods))
            else:
                methods.append(each)
        return methods


def _needs_listing(method: str) -> bool:
    return method in rpc.METHODS and method != rpc.EXECUTE_TOOL.name


def _names(function: Function, handlers: Mapping[str, Handler]) -> list[str]:
    if names := sorted(name for name, each in handlers.items() if each.function == function):
        return names
    raise ValueError(
        f"This client does not offer {function!r}. Decorate it: "
        "with its `tool` to list it in `tools`, with its `serves` to list it in `serves`."
    )
