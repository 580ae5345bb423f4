"""Joins what was prepared for each part of an assembly into what one worker loads."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from backbench.errors import CaseError
from backbench.files import content_key
from backbench.grouping import group_by
from backbench.measure.loadable import Loadable, load_spec
from backbench.measure.probe import Runtime
from backbench.models.cache import Cache
from backbench.scenario.cases import Case
from backbench_runners.assemblies import AssemblySpec, PartSpec


@contextlib.contextmanager
def naming_part(name: str) -> Iterator[None]:
    """Start the reason of any CaseError with the part's name."""
    try:
        yield
    except CaseError as error:
        raise CaseError(error.code, f"{name}: {error.reason}") from error


def of_each_part(texts: Mapping[str, str]) -> str:
    """Join what is said of each part. A text that holds for all of them is said once."""
    names_of = group_by(texts, lambda name: texts[name])
    if len(names_of) == 1:
        return next(iter(names_of))
    return "; ".join(f"{', '.join(names)}: {text}" for text, names in names_of.items())


def require_one_interpreter(runtimes: Mapping[str, Runtime]) -> None:
    if len({runtime.python for runtime in runtimes.values()}) > 1:
        found = of_each_part({name: runtime.python for name, runtime in runtimes.items()})
        reason = f"its parts share one process, but their targets have different Pythons ({found})"
        raise CaseError("unsupported", reason)


def assemble(case: Case, parts: Mapping[str, Loadable], cache: Cache) -> Loadable:
    """Make the loadable of the whole. Its worker starts with the first part's runtime."""
    assert case.model.assembly
    require_one_interpreter({name: part.runtime for name, part in parts.items()})
    uncached = replace(case, options=case.options.replace(compile_cache=False))
    spec = AssemblySpec(
        **vars(load_spec(uncached, Path(case.model.source), cache)),
        parts=[
            PartSpec(name=name, runner=part.runtime.runner, spec=part.spec)
            for name, part in parts.items()
        ],
        wiring=case.model.assembly.wiring(case.point.shapes),
    )
    compiled = {part.key: part for part in parts.values() if part.compile_ms is not None}.values()
    toolchains = dict.fromkeys(part.toolchain for part in compiled if part.toolchain)
    cached = [part.timing_cache_hit for part in compiled if part.timing_cache_hit is not None]
    largest = max(parts.values(), key=lambda part: part.file_mib)
    return Loadable(
        runtime=next(iter(parts.values())).runtime,
        spec=spec,
        key=content_key(case.model.digest, [part.key for part in parts.values()]),
        files=list(dict.fromkeys(file for part in parts.values() for file in part.files)),
        toolchain=", ".join(toolchains) or None,
        compile_ms=sum(part.compile_ms or 0 for part in compiled) if compiled else None,
        timing_cache_hit=any(cached) if cached else None,
        reused=all(part.reused for part in compiled) if compiled else None,
        storage=largest.storage,
    )
