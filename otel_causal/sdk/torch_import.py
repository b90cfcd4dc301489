"""Turns the marking of PyTorch's collectives on and off, without ever importing PyTorch first."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from otel_causal.sdk import faults


class _Marking:
    """Also a finder, since `opentelemetry-instrument` runs before the application's imports."""

    def __init__(self) -> None:
        self._is_wanted, self._provider = False, None
        self._marker: Any = None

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
        others = (
            [finder for finder in sys.meta_path if finder is not self] if name == "torch" else []
        )
        spec: Any = next(filter(None, (one.find_spec(name, path, target) for one in others)), None)
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            run(module)
            self._install()

        spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]


MARKING = _Marking()
