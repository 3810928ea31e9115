"""How MPI and CUDA fail before a test program has measured anything."""

from rackcheck.sim.hardware import GPUS
from rackcheck.sim.world import Call, Reply, World

_RULE = "-" * 74 + "\n"


def mpi_failure(world: World, call: Call) -> Reply | None:
    """An MPI that does not suit Slurm's plugin still starts on one tray."""
    if len(call.trays) < 2 or not world.fault("mpi-mismatch", *map(world.rack, call.trays)):
        return None
    said = f"*** An error occurred in MPI_Init\n*** on a NULL communicator\n{_ended(call.trays[-1], 14)}"
    return Reply(stderr=said + "Terminated\n" * call.tasks, code=14)


def cuda_error(world: World, call: Call) -> tuple[str, str, str] | None:
    """The first tray on which CUDA cannot start, with the error's name and words."""
    for tray in call.trays if world.faults else ():
        if world.fault("driver-mismatch", tray):
            return tray, "SYSTEM_DRIVER_MISMATCH", "system has unsupported display driver / cuda driver combination"
        if world.fault("gpu-unresponsive", *(f"{tray}/gpu{gpu}" for gpu in range(GPUS))):
            return tray, "UNKNOWN", "unknown error"
    return None


def mpi_abort(error: str, tray: str) -> str:
    """The stderr of a job that one rank aborts. MPI's and Slurm's words come last."""
    return f"{error}\n\n{_RULE}MPI_ABORT was invoked in communicator MPI_COMM_WORLD\n{_RULE}{_ended(tray, 1)}"


def _ended(tray: str, code: int) -> str:
    return f"srun: error: {tray}: task 0: Exited with exit code {code}\n"
