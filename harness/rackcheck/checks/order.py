"""The order of each phase's checks. A check that reads another's findings must come after it.

The stage counts first: every phase's readings come before any load. A check made with `@check` reads no findings, so it
need not be listed, and then runs last in its stage.
"""

from rackcheck.model.finding import Phase

_LISTS = {
    Phase.PREFLIGHT: """
        leak bmc-leak nodes time-limit job-limits allocation coverage bmc-shut-off reach tools bmc-power
        nvbandwidth mpi copy pair-time rdma burn lacks versions
    """,
    Phase.INVENTORY: """
        pcie drives drive-health power-limit gpu-modes gpu-clocks gpu-pcie memory-wear slowdowns gpu-identity
        rack-size gpus fabric memory-errors domain host host-software clock imex imex-channel xids versions
        bmc-firmware bmc-health bmc-sensors bmc-identity cartridges power-shelves manifest understood changes allocation
    """,
    Phase.NVLINK: """
        error-trend link-state total error-counters switch-health switch-leader switch-partition switch-ports
        switch-firmware
    """,
    Phase.COMPUTE: """
        memory-bandwidth gemm-burst gemm-bf16 gemm-fp8 corruption burn rack-peers bmc-events xids
    """,
    Phase.SCALE_UP: """
        pair-one-way pair-both-ways bisect all-reduce alltoall curve all-gather reduce-scatter sendrecv
        host-to-gpu gpu-to-host tray-pairs tray-all-reduce tray-peers rack-peers curve-peers launches
        regression.scale-up bmc-events error-growth xids
    """,
    Phase.LINKS: """
        state firmware error-counters error-trend physical rails uplinks unit-tier bandwidth tray-peers
        rack-peers regression.links error-growth retries
    """,
    Phase.SCALE_OUT: """
        rail-split all-reduce alltoall all-gather unit across-units site rack-peers launches
        regression.scale-out bmc-events error-growth xids retries
    """,
    Phase.TRAINING: """
        stragglers rack pairs site rack-peers bmc-events error-growth xids
    """,
    Phase.SOAK: """
        release together part load power stalls training nics host-memory drives health thermal drift figures
        bmc-events error-growth xids retries inventory give-back
    """,
}
ORDER = tuple(name if "." in name else f"{phase}.{name}" for phase, names in _LISTS.items() for name in names.split())
