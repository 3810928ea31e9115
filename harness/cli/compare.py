"""`rackcheck compare`."""

from harness.cli import options as o


def compare(first: o.RunArgument, second: o.RunArgument, as_json: o.Json = False) -> None:
    """Set two runs side by side: verdicts, figures, punch lists, versions and serials."""
    from harness.cli import history_text
    from harness.store.run_folder import RunFolder
    from harness.workflows.todays_results import results_today

    history_text.show_comparison(results_today(RunFolder.open(first)), results_today(RunFolder.open(second)), as_json)
