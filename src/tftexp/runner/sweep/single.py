"""One run on all devices with no study, whose return value may be anything, such as a trained model."""

import uuid
from dataclasses import replace
from typing import Any

from tftexp import files
from tftexp.redaction import redact_data
from tftexp.runner.ipc.messages import Attribute, Report
from tftexp.runner.sweep.driver import describe_devices, tracked, where_to_look
from tftexp.runner.sweep.execution import Execution, describe_work, pack_work
from tftexp.runner.sweep.plan import Plan
from tftexp.runner.sweep.session import Session
from tftexp.runner.sweep.snapshot import to_yaml
from tftexp.runner.sweep.tracking.tracker import Tracker
from tftexp.runner.task import TrialRecord
from tftexp.text import duration

_FORMAT_VERSION = 1


def run_once(plan: Plan, session: Session) -> Any:
    job = plan.compose(0, {})
    work = pack_work(plan.task, job)
    # Only an unfinished run with the same config goes on. Any other is a new MLflow run with curves of its own.
    marker, config = job.dir / "unfinished.json", to_yaml(job.cfg)
    earlier = files.read_json(marker, version=_FORMAT_VERSION) if marker.exists() else {}
    resumed = earlier.get("config") == config
    run_id = earlier["id"] if resumed else uuid.uuid4().hex
    if not resumed:
        (job.dir / "metrics.jsonl").unlink(missing_ok=True)
        files.write_json(marker, {"id": run_id, "config": config}, version=_FORMAT_VERSION)
    tracker = Tracker(plan.mlflow, session.console.print)
    with tracked(plan, tracker, run_id, resumed=resumed):
        slots = session.pool.slots(1)
        session.console.print(f"One run on {describe_devices(slots)}")
        execution = Execution(
            session, "the run", job, work, slots[0], shards=plan.ddp.shards, tracking=tracker.for_ranks
        )
        record = TrialRecord(0, "RUNNING", (), {}, {}, 0.0, job.dir, {"world_size": slots[0].world_size})

        def on_event(event: Attribute | Report) -> None:
            if isinstance(event, Attribute):
                record.attrs[event.key] = redact_data(event.value, event.key)
            tracker.log_trial(replace(record, attrs=dict(record.attrs)))

        tracker.log_trial(replace(record, attrs=dict(record.attrs)))
        state = "WAITING"
        try:
            outcome = execution.wait(on_event)
            state = "COMPLETE" if outcome.state == "complete" else "FAIL"
            record.attrs.update({"failure": outcome.cause} if outcome.cause else {"ranks": describe_work(outcome)})
        finally:
            tracker.log_trial(replace(record, state=state))
        result = execution.result(outcome)
    marker.unlink()
    ranks = [f"  rank {rank} on {text}" for rank, text in describe_work(outcome).items()]
    session.console.print("\n".join([f"Run complete in {duration(execution.seconds)}", *ranks, *where_to_look(plan)]))
    return result
