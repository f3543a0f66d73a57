"""A whole recorder, writer included, on an injected clock."""

import io
import json
from contextlib import redirect_stdout
from unittest import mock

from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.bundle.incident import Origin
from g1_flight_recorder.recorder import journal
from g1_flight_recorder.recorder import service as service_module
from g1_flight_recorder.recorder.writer_process import Worker
from support.rig import Rig


class InlineWriter:
    """Does the real writer's jobs when it is polled, in place of a process that does them when it likes."""

    def __init__(self, workspace, *_):
        self.worker = Worker(workspace.root, workspace.output_dir)
        self.busy, self.restarts, self.paused = {}, 0, False

    def send(self, job, subject, now_ns):
        return (job, subject) not in self.busy and not self.busy.update({(job, subject): now_ns})

    def poll(self, _):
        if self.paused:
            return []
        jobs, self.busy = self.busy, {}
        return [report for job, subject in jobs for report in self.do(job, subject)]

    def do(self, job, subject):
        with redirect_stdout(io.StringIO()) as output:
            self.worker.do(job, subject)
            if job == "commit":
                self.worker.check_disk()
        return [json.loads(line) for line in output.getvalue().splitlines()]

    def close(self):
        pass


class ServiceRig(Rig):
    """A Rig with salvage at its start and a writer that commits."""

    writer = InlineWriter

    def start(self):
        self.log, self.committed = [], []
        with mock.patch.object(service_module, "WriterSupervisor", self.writer):
            self.service = service_module.RecorderService(self.profile, self.out, self.clock, Origin(), self.log.append)
        self.capture = self.service.capture
        return self.service

    def drain(self):
        super().drain()
        self.committed += self.service.attend()

    def run_with_journal(self, seconds, tick=None):
        """Run, and update the journal as often as the writer's thread would."""
        for _ in range(round(seconds / journal.PERIOD_S)):
            self.run(journal.PERIOD_S, tick)
            self.service.writer.worker.update_journal()

    def crash(self):
        self.service.workspace.unlock()

    def stop(self):
        self.service.stop()
        while self.service.worth_waiting:
            self.advance(10**8, clock=False)
            self.drain()
        self.service.close()
        return self.bundles()

    def bundles(self):
        bundles, problems = list_bundles(self.out)
        assert not problems
        return bundles

    def commit(self):
        """The newest bundle, once nothing is pending."""
        while self.capture.pending:
            self.run(0.02)
        return self.bundles()[-1:]
