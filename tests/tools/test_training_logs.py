import pytest

from rackcheck.tools import detect, training_logs
from rackcheck.workflows.importing import inspect


def megatron(step, loss="lm loss: 7.5E+00 | ", norm="1.5", scale=1.0, skipped=0, nans=0):
    return (
        f" [2027-01-04 02:00:{step:02}] iteration {step:8}/     100 | consumed samples: {step * 8} | "
        f"elapsed time per iteration (ms): 2500.0 | throughput per GPU (TFLOP/s/GPU): 900.5 | {loss}"
        f"loss scale: {scale} | grad norm: {norm} | number of skipped iterations: {skipped} | "
        f"number of nan iterations: {nans} |\n"
    )


def titan(step, loss="3.25"):
    return f"3: 2027-01-04 02:00:{2 * step:02},500 - INFO - step: {step}  loss:  {loss}  tflops: 1,062.5\n"


def nemo(step, loss="11.03"):
    return (
        f"Training epoch {step // 2}, iteration {step % 2}/1 | global_step: {step} | reduced_train_loss: {loss} | "
        "train_step_timing in s: 12.65 | TFLOPS_per_GPU: 1.249e+03\n"
    )


def bar(step, loss="6.5"):
    return f"\rEpoch 0: : {step}/50 [reduced_train_loss={loss}, global_step={step}.0, train_step_timing in s=5.900]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("".join(map(megatron, (1, 2, 3))), (3, 7.5, 2.5, 900.5)),
        ("".join(titan(step) * 4 for step in (1, 2, 3, 4)), (4, 3.25, 2, 1062.5)),
        ("".join(map(nemo, range(5))), (5, 11.03, 12.65, 1249)),
        (bar(1, "7.0") + bar(2) + bar(2), (2, 6.5, 5.9, None)),
    ],
)
def test_each_frameworks_steps_are_read_once(text, expected):
    log = training_logs.parse(text)
    assert (log.steps, log.last_loss, log.step_s, log.tflop_s) == expected
    assert (detect.kind_of(text), log.nan, log.problems) == (detect.TRAINING, "", ())


@pytest.mark.parametrize(
    "text",
    [
        megatron(1) + megatron(2, loss="", norm="nan") + megatron(3),
        megatron(1) + megatron(2, nans=1),
        megatron(1, loss="lm loss: NAN | "),
        megatron(1, norm="inf", skipped=1),
        titan(1) + titan(2) + titan(2, "nan") + titan(3),
        nemo(1) + nemo(2, "nan"),
        bar(1) + bar(2, "nan.0"),
        megatron(1) + "RuntimeError: Rank 3, node r01-t01, device 3, iteration 2: Unexpected result nan "
        "(message='found NaN in local grad norm for bucket #0')\n",
    ],
)
def test_a_nan_shows_wherever_it_comes(text):
    assert training_logs.parse(text).summary()["nan"] is True


def test_an_overflow_that_loss_scaling_skips_is_no_nan():
    assert not training_logs.parse(megatron(1, loss="", norm="inf", scale=65536.0, skipped=1)).nan


def test_a_log_is_found_behind_megabytes_of_nccl_lines(tmp_path):
    noise = "r01-t01:12:12 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/MNNVL\n" * 100_000
    (tmp_path / "job.log").write_text(noise + megatron(1) + noise[:7100] + megatron(2, norm="nan"), newline="\r\n")
    read = inspect(tmp_path / "job.log")
    assert (read["kind"], read["summary"]["steps"], read["summary"]["nan"]) == ("training", 2, True)
