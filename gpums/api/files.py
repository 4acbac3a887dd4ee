"""From one input file to one file of labels, and from input files to a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gpums.api.cluster import check_shared
from gpums.api.fitting import fit_scans, open_scans, scan_of
from gpums.api.reports import REPORT_SUFFIXES, device_name, write_report
from gpums.api.result import Result, Written, files_of, provenance_of
from gpums.api.sampling import sampled
from gpums.api.saving import Output
from gpums.api.settings import Settings
from gpums.api.table import class_rows, fitted_counts
from gpums.api.targets import Inputs, check_side_target, digest, input_id, make_room
from gpums.backend import devices_used
from gpums.base.errors import GpumsError
from gpums.base.notes import taking_notes
from gpums.base.phases import phase
from gpums.io.scan import Scan
from gpums.io.write import Record, is_store, read_record
from gpums.model.model import Model

Outcome: TypeAlias = dict[str, Any]  # of one input: what --json prints


class Job(NamedTuple):
    source: str
    target: Path
    report: Path | None = None
    fitted: Model | None = None  # the source's own model, if it is known already


@dataclass(frozen=True)
class Run:
    """What all the jobs of one call share."""

    settings: Settings
    inputs: Inputs
    written: Written
    overwrite: bool = False
    skip_existing: bool = False
    command: str = ""  # for reports
    is_batch: bool = False

    def segment(self, job: Job) -> Outcome:
        source, target, settings = job.source, job.target, self.settings
        if self.skip_existing and (earlier := self._done_earlier(job)):
            return earlier
        if job.report:
            may_replace = self.overwrite or self.skip_existing
            check_side_target(job.report, REPORT_SUFFIXES, self.inputs, may_replace)
            make_room(job.report)
        output = Output(target, self.inputs, self.overwrite)
        with taking_notes() as notes:
            scan = scan_of(source, settings)
            if scan.image.files != (str(Path(source).absolute()),):
                Inputs([source, *scan.image.files]).protect(target)
            self.written.check(output, scan)
            same = self._resumable_job(scan, source) if is_store(target) else {}
            with output.opened(same, files_of(scan, settings)):
                draft = output.draft if settings.finds_classes else None
                saved = draft and draft.recall("model")
                with phase(f"fitting {source}"):
                    fitted = Model.from_dict(saved) if saved else job.fitted
                    result = Result.of(scan, settings, notes, fitted)
                if draft:
                    draft.keep("model", result.fitted.to_dict())
                with phase(f"writing {target}"):
                    record = result.write(output, self.written)
            if scan.image.no_volumes and (scan.image.spacing or scan.image.calibration_fault):
                notes.append(f"no volumes: {scan.image.no_volumes} (--spacing sets the voxel size)")
            if job.report:
                result.write_report(job.report, self.command)
            # Among many small planes, looking for a sample would take most of the time.
            looks = result.has_overview and (scan.sizes.get("Z", 1) > 1 or not self.is_batch)
            around = result.surrounded() if looks else None
        return _outcome(job, record, result.model) | {
            "surrounded": around and around._asdict(),
            "device": result.device,
            "notes": notes,
        }

    def _resumable_job(self, scan: Scan, source: str) -> dict[str, str]:
        provenance = provenance_of(scan, self.settings, self.written)
        state = digest([input_id(source), provenance.pop("input_state")])
        return {"input": state, "settings": digest(provenance)}

    def check_owner(self, job: Job) -> Record | None:
        """The record at a job's target. Another input's labels are neither skipped nor replaced."""
        record = read_record(job.target) if job.target.exists() else None
        if record and record.get("input_id") != input_id(job.source):
            raise GpumsError(
                f"{job.target} was made from another input than {job.source}: move or delete it"
            )
        return record

    def _done_earlier(self, job: Job) -> Outcome | None:
        """The outcome of an output that this run would only write again."""
        if not (record := self.check_owner(job)):
            return None
        with taking_notes() as notes:
            now = provenance_of(scan_of(job.source, self.settings), self.settings, self.written)
        causes = {
            "settings": "was made with other settings",
            "model_id": "was made with another model",
            "input_state": f"was made before {job.source} or its mask last changed",
        }
        for key, cause in causes.items():
            if record.get(key) != now[key]:
                cause = cause if "input_state" in record else "was made by an earlier gpums"
                raise GpumsError(
                    f"{job.target} {cause}, so it cannot be skipped: delete it, or pass "
                    "--overwrite in place of --skip-existing"
                )
        return _outcome(job, record, Model.from_dict(record["model"])) | {
            "device": None,
            "notes": notes,
            "skipped": True,
        }

    def fit(
        self, sources: Sequence[str], target: Path, report: Path | None, sample: bool
    ) -> Outcome:
        settings = self.settings
        check_side_target(target, (".json",), self.inputs, self.overwrite)
        with taking_notes() as notes:
            scans = open_scans(sources, [settings.reading.mask] * len(sources), settings)
            check_shared([file for scan in scans for file in files_of(scan, settings)], None)
            make_room(target)
            parts = sampled(scans, settings) if sample else scans
            with phase("fitting"), devices_used() as devices:
                model, _ = fit_scans(parts, settings)
            model.save(target)
            counts, axes = fitted_counts(model, model.fit_letters)
            # A sum over files or time points is no volume.
            measurable = len(parts) == 1 and ("T" in axes or "T" not in scans[0].axes)
            image = scans[0].image if measurable else None
            rows = class_rows(model, model.fit_letters, counts, axes, image, True)
            if report:
                write_report(
                    report,
                    scans[0],
                    model,
                    None,
                    rows,
                    notes,
                    settings,
                    device_name(devices),
                    self.command,
                )
        name = sources[0] if len(sources) == 1 else f"{len(sources)} inputs"
        outcome = {"input": name, "output": str(target), "classes": rows, "model": model.to_dict()}
        return outcome | {
            "settings": settings.recorded(),
            "decisions": model.decisions,
            "device": device_name(devices),
            "notes": notes,
        }


def _outcome(job: Job, record: Record, model: Model) -> Outcome:
    kept = ("axes", "shape", "classes", "no_volumes", "settings", "model")
    return {"input": job.source, "output": str(job.target), "decisions": model.decisions} | {
        key: record.get(key) for key in kept
    }
