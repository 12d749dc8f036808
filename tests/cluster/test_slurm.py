"""launch/slurm.sbatch and `srun` on a one-node Slurm cluster."""

import pytest

import qnet
from launch.testbed import Slurm
from tests.cluster.support import assert_identical_result, run_checked, wait_until
from tests.launching import QNET, ROOT, write_experiment

pytestmark = pytest.mark.cluster
LONG_RUN = {"iterations": 60_000, "checkpoint_every": 2000}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


class BatchJob:
    """Submits launch/slurm.sbatch with `config`, and polls the job's state."""

    def __init__(self, slurm, config, directory, launcher="srun --mpi=pmix"):
        self._slurm = slurm
        self.output_directory, self.log_path = directory / "out", directory / "log"
        options = [
            "--parsable",
            "--ntasks=2",
            f"--output={self.log_path}",
            f"--export=ALL,QNET_LAUNCHER={launcher}",
        ]
        path = write_experiment(config, directory / "my run.yaml")
        script = [ROOT / "launch" / "slurm.sbatch", path, self.output_directory]
        self.id = run_checked(slurm, ["sbatch", *options, *script]).strip()

    def get_field(self, name):
        output = run_checked(self._slurm, ["scontrol", "--oneliner", "show", "job", self.id])
        return output.partition(f" {name}=")[2].split()[0]

    def wait_for_checkpoint(self):
        wait_until(lambda: any(self.output_directory.glob("checkpoints/*")) or self.has_ended())

    def has_ended(self):
        return self.get_field("JobState") in ("COMPLETED", "FAILED", "CANCELLED")

    def wait_for_exit(self):
        """Return the final JobState and the number of restarts, both as strings."""
        wait_until(self.has_ended)
        return self.get_field("JobState"), self.get_field("Restarts")


@pytest.mark.parametrize("launcher", ["srun --mpi=pmix", "mpirun --oversubscribe --bind-to none"])
def test_job_is_requeued_on_sigusr1_and_resumes_exactly(slurm, experiment, tmp_path, launcher):
    experiment["run"] |= LONG_RUN
    job = BatchJob(slurm, experiment, tmp_path, launcher)
    job.wait_for_checkpoint()
    run_checked(slurm, ["scancel", "--batch", "--signal=USR1", job.id])  # as --signal=B:USR1 does
    assert job.wait_for_exit() == ("COMPLETED", "1"), job.log_path.read_text()

    result = qnet.load(job.output_directory)
    _, resumed = result.attempts
    assert "interrupted" in job.log_path.read_text()
    assert 0 < resumed.ranks[0].header["start"] < LONG_RUN["iterations"]
    assert_identical_result(result, qnet.run(experiment, tmp_path / "uninterrupted"))


def test_cancelled_job_is_not_requeued(slurm, experiment, tmp_path):
    experiment["run"] |= LONG_RUN | {"iterations": 10**8}
    job = BatchJob(slurm, experiment, tmp_path)
    job.wait_for_checkpoint()
    run_checked(slurm, ["scancel", job.id])
    assert job.wait_for_exit() == ("CANCELLED", "0")


def test_job_with_invalid_input_is_not_requeued(slurm, experiment, tmp_path):
    job = BatchJob(slurm, experiment | {"code": "adaptiv"}, tmp_path)
    assert job.wait_for_exit() == ("FAILED", "0")
    assert job.get_field("ExitCode") == "2:0"
    assert job.log_path.read_text().count("did you mean 'adaptive'") == 1


@pytest.mark.parametrize(
    "arguments", [["doctor"], ["run", ROOT / "topologies" / "ring.yaml", "--out", "rejected"]]
)
def test_srun_without_pmix_is_rejected(slurm, arguments):
    process = slurm.run(["srun", "--ntasks=3", *QNET, *arguments])
    assert process.returncode == 2
    assert process.stderr.count("--mpi=pmix") == 1
    assert not (slurm.directory / "rejected").exists()


def test_doctor_succeeds_under_srun(slurm):
    output = run_checked(slurm, ["srun", "--mpi=pmix", "--ntasks=3", *QNET, "doctor"])
    assert "srun; it matches" in output and "6 of 6" in output


def test_job_step_creates_temporary_files_inside_sandbox(slurm):
    output = run_checked(
        slurm, ["srun", "--mpi=pmix", "sh", "-c", "ls -d /run/spmix_appdir_*_$SLURM_JOB_ID.0"]
    )
    assert output.startswith("/run/")
