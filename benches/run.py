"""Times tfedit beside its peers. Each `bench_NAME.py` here has a `run(bench)`."""

import importlib
import tempfile
from pathlib import Path

import click
from harness import HERE, Bench

NAMES = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--scale", default=1.0, help="Multiplies the size of every input.")
@click.option("--rounds", default=3, type=click.IntRange(1), help="Runs of each side; the best counts.")
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), help="Keeps the inputs for reuse.")
def main(names: tuple[str, ...], scale: float, rounds: int, data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        data = (data or Path(temporary)).resolve()
        data.mkdir(parents=True, exist_ok=True)
        bench = Bench(scale, rounds, data, scratch=Path(temporary))
        for name in names or NAMES:
            importlib.import_module(f"bench_{name}").run(bench)
    print(f"\n{bench.table()}")
    # The floors are set for the full sizes.
    if scale == 1 and not all(row.held for row in bench.rows):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
