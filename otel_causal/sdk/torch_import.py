"""Turns the marking of PyTorch's collectives on and off, without ever importing PyTorch first."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from otel_causal.sdk import faults


class _Marking:
    """Also a finder, since `opentelemetry-instrument` runs before the application's imports."""

    def __init__(self) -> None:
        self._is_wanted, self._provider = False, None
        self._marker: Any = None
        self._is_finding = False

    def enable(self, provider: Any) -> None:
        self._is_wanted, self._provider = True, provider
        if "torch" in sys.modules:
            self._install()
        elif self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def disable(self) -> None:
        self._is_wanted = False
        if self._marker:
            self._marker.disable()

    def _install(self) -> None:
        try:
            if self._is_wanted and sys.modules["torch"].distributed.is_available():
                from otel_causal.sdk.torch_marks import Marker

                self._marker = self._marker or Marker()
                self._marker.provider = self._provider
                self._marker.enable()
        except Exception:
            faults.report("mark PyTorch's collectives")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._is_finding or name in sys.modules:
            return None
        # The import system knows how to ask each kind of finder. Its lock guards this flag.
        self._is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_finding = False
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return None
        run = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            run(module)
            if module.__name__ == name:  # one loader serves all of a zip file
                self._install()

        spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]


MARKING = _Marking()
