"""The `evaluate` command, and its table and CSV output."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import viewfold
from viewfold.cli.console import print_csv_row, print_error, print_json, print_line, print_table, show_progress
from viewfold.cli.exit_status import EXIT_CHECK_FAILED
from viewfold.cli.options import Cluster, Json
from viewfold.core.cluster import connect_cluster
from viewfold.core.errors import InputError
from viewfold.evaluation import PROTOCOLS, Row
from viewfold.evaluation.protocols import get_default_protocol
from viewfold.features import Modalities
from viewfold.methods.hma import HmaSettings

_PROTOCOL_HELP = "How to split, and what to report. By default arcs, and for a BOP data set renders.\n\n" + "\n".join(
    f"- {name}: {protocol.summary}" for name, protocol in PROTOCOLS.items()
)
_SPREAD_SUFFIXES = ("_low", "_high", "_sd")  # These columns are printed inside their metric's cell.


def evaluate(
    data: str,
    /,
    *,
    protocol: Annotated[str | None, Parameter(help=_PROTOCOL_HELP)] = None,
    model: Path | None = None,
    methods: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    features: str | None = None,
    modalities: Annotated[list[Modalities] | None, Parameter(consume_multiple=True)] = None,
    folds: int | None = None,
    by_category: bool = False,
    closed_set: bool = False,
    caution: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    failures: bool = False,
    min_accuracy: float | None = None,
    split: str | None = None,
    results: Path | None = None,
    json: Json = False,
    csv: bool = False,
    cluster: Cluster = None,
    hma: Annotated[HmaSettings | None, Parameter(group="Settings of --methods hma")] = None,
) -> int:
    """Measure accuracy against baselines: on your own data, or by a paper's protocol.

    Args:
        data: A CSV manifest, a directory of labelled views, or the directory of a published data set.
        model: A model file to test on all the views, instead of running a protocol.
        methods: Any of hma, default, nearest, svm and ridge. By default all; hma only in its paper's protocols.
        features: As for fit, for every method.
        modalities: Each gets its own rows. By default what every view has; all three for Biwi and Washington.
        folds: The number of folds, in a protocol that cross-validates.
        by_category: Add a row for each category, and for each instance without one.
        closed_set: With --model, measure its best guesses and not the answers that predict gives by default.
        caution: With --model, as for predict. Several values, such as 0.1 0.5 0.9, give a row each.
        failures: With --model, list the views that are not answered correctly, instead of the metrics.
        min_accuracy: With --model, exit with status 3 unless at least this percentage of the trained objects is
            named correctly, and of the untrained objects is rejected.
        split: For the protocol bop, the directory of scenes; by default test.
        results: For the protocol bop, a new CSV file for the poses, in BOP's format.
        csv: Print CSV.
    """
    if json and csv:
        raise InputError("--json and --csv both print to standard output; choose one.")
    if hma and "hma" not in (methods or ()):
        raise InputError("the --hma settings need hma among --methods; add it, or omit them.")
    if min_accuracy is not None:
        if not 1 < min_accuracy <= 100:  # Up to 1, it is probably a fraction.
            raise InputError(f"--min-accuracy is {min_accuracy:g}; expected a percentage above 1, such as 95.")
        if model is None or closed_set or failures or len(caution or ()) > 1:
            raise InputError(
                "--min-accuracy needs --model and at most one --caution; omit --closed-set and --failures."
            )
    with connect_cluster(cluster) as executor, show_progress() as progress:
        rows = viewfold.evaluate(
            data,
            protocol,
            model=model,
            methods=methods and [hma if hma and method == "hma" else method for method in methods],
            features=features,
            modalities=modalities,
            folds=folds,
            by_category=by_category,
            closed_set=closed_set,
            caution=caution or (None if min_accuracy is None else [0.5]),  # That check is of names, also for BOP.
            failures=failures,
            split=split,
            results=results,
            executor=executor,
            progress=progress,
        )
    if json:
        for row in rows:
            print_json(row)
    elif not rows:
        print_error("no view fails.")
    elif csv:
        _print_csv(rows)
    else:
        if model is None:
            print_line(f"{PROTOCOLS['bop' if split or results else protocol or get_default_protocol(data)].summary}.")
        _print_results(rows)
    return 0 if min_accuracy is None else _check_accuracy(rows[-1], min_accuracy)


def _check_accuracy(row: dict[str, Any], min_accuracy_pct: float) -> int:
    """Return the exit status."""
    if "correct_pct" not in row:
        raise InputError("--min-accuracy needs views of trained objects, and the data has none; check its labels.")
    if row.get("n_unlabelled"):
        problem = f"--min-accuracy needs a label for every view, and {row['n_unlabelled']} have none"
        raise InputError(f"{problem}; give an untrained object any instance name that the model lacks.")
    rates_pct = {"trained objects are named correctly": row["correct_pct"]}
    rates_pct["untrained objects are rejected"] = 100 - row.get("untrained_accepted_pct", 0)
    for description, rate_pct in rates_pct.items():
        if rate_pct < min_accuracy_pct - 1e-9:
            print_error(f"{rate_pct:.1f}% of {description}, below {min_accuracy_pct:g}%; --failures lists the views.")
            return EXIT_CHECK_FAILED
    return 0


def _print_csv(rows: list[Row]) -> None:
    print_csv_row(rows[0])
    for row in rows:
        print_csv_row(row.values())


def _print_results(rows: list[Row]) -> None:
    columns = [name for name in rows[0] if not name.endswith(_SPREAD_SUFFIXES)]
    if {row.get("modalities") for row in rows} <= {"colour", None}:
        columns = [name for name in columns if name != "modalities"]
    print_table([list(map(_format_heading, columns)), *([_format_cell(row, name) for name in columns] for row in rows)])
    if any(name.endswith("_low") for name in rows[0]):
        print_line("In brackets: 95% intervals, from resampling the objects.")


def _format_heading(column: str) -> str:
    return column.replace("_pct", " %").replace("_deg", " °").removeprefix("n_").replace("_", " ")


def _format_cell(row: Row, column: str) -> str:
    value = row[column]
    if not isinstance(value, float) or column == "caution":
        return "" if value is None else str(value)
    low, high, deviation = (row.get(column + suffix) for suffix in _SPREAD_SUFFIXES)
    if low != high:
        return f"{value:.1f} ({low:.1f}-{high:.1f})"
    return f"{value:.1f} ±{deviation:.1f}" if deviation else f"{value:.1f}"
