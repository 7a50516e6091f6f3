"""What a comparison's figures leave out, and where they would mislead."""

from collections.abc import Iterator

from .comparison import Comparison

# A sleep that lasts longer than this was held up by other threads.
_LATE_STEP_FACTOR, _LATE_STEP_MS = 1.2, 0.5
_LEAST_TRIAL_SECONDS = 0.1
_LEAST_BATCH_FILL = 0.9


def notes_on(comparison: Comparison) -> list[str]:
    return [*_on_the_timing(comparison), *_on_the_pipeline(comparison)]


def _on_the_timing(comparison: Comparison) -> Iterator[str]:
    results, step_ms = comparison.results, comparison.step_ms
    late = [
        f"{1 - step_ms * result.batches / (1000 * result.seconds):.0%} under {result.strategy}"
        for result in results
        if 1000 * result.seconds * (1 - result.wait_share) / result.batches
        > _LATE_STEP_FACTOR * step_ms + _LATE_STEP_MS
    ]
    if late:
        yield (
            "The step woke late, for want of a core or the GIL, which the other figures do not "
            f"count as waiting. With that delay it waited {', '.join(late)}."
        )
    shortest = min(results, key=lambda result: result.seconds)
    if shortest.seconds < _LEAST_TRIAL_SECONDS:
        yield (
            f"{shortest.strategy} was timed for only {1000 * shortest.seconds:.3g} ms, which is "
            "too short to trust: its batches may have been ready beforehand. Raise --batches."
        )
    elif not comparison.measurements["serial"].stats["producers"]["reads"]:
        yield (
            "The timed batches had all been read during the warm-up. "
            "Raise --batches to time reading too."
        )


def _on_the_pipeline(comparison: Comparison) -> Iterator[str]:
    serial, options = comparison.measurements["serial"], comparison.options
    mean_size = serial.stats["records"] / serial.stats["batches"]
    if mean_size < _LEAST_BATCH_FILL * options.batch_size:
        yield (
            f"The mean batch size was {round(mean_size, 1):,g}, not {options.batch_size:,}. "
            "Each epoch can end in a short batch, which counts for much in a small data set."
        )
    if names := ", ".join(map(repr, serial.encoded_columns)):
        yield (
            f"The images in {names} were not decoded. "
            "A pipeline that decodes them will wait longer."
        )
    if options.transform and options.processes:
        yield (
            "Peak memory leaves out the transform's processes. "
            "Only file_queue uses more than one of them."
        )
    if skipped := serial.stats["skipped"]:
        yield f"Skips of damaged records, which max_skipped allows: {skipped:,}."
