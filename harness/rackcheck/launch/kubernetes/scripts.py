"""The shell scripts that run in the pods."""

WORK, HOST_ROOT = "/run/rackcheck", "/run/host"
END = "rackcheck-end"


def _one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.strip().splitlines())


# As process 1, a shell ignores TERM unless it traps it.
_STAY = f"touch {WORK}/ready; trap 'exit 0' TERM; while :; do sleep 3600 & wait $!; done"
_NEED = 'for program; do command -v "$program" >/dev/null || { echo "the image has no $program" >&2; exit 1; }; done;'

# mpirun reaches the other pods through sshd, whose sessions lack the container's environment; so that is saved, and
# mpirun's agent loads it. Each pod makes its own host key, so none can be known beforehand.
WORKER = _one_line(f"""
PATH=$PATH:/usr/sbin; port=$1; shift; set -- "$@" sshd ssh ssh-keygen setsid timeout; {_NEED}
cd {WORK} && mkdir -p /run/sshd && export -p >env && echo "$RACKCHECK_KEY" >authorized_keys &&
ssh-keygen -q -t ed25519 -N '' -f host_key &&
printf '%s\\n' '#!/bin/sh' 'host=$1; shift' "exec ssh -F none -i {WORK}/key -p $port -o BatchMode=yes
  -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR -o ConnectTimeout=20
  -o ServerAliveInterval=30 \\"\\$host\\" \\". {WORK}/env; \\$*\\"" >agent && chmod +x agent &&
"$(command -v sshd)" -f /dev/null -h {WORK}/host_key -p "$port" -o "ListenAddress=$RACKCHECK_ADDRESS"
  -o AuthorizedKeysFile={WORK}/authorized_keys -o AuthenticationMethods=publickey -o StrictModes=no
  -o PidFile=none || exit 1;
if command -v nv-hostengine >/dev/null; then nv-hostengine; fi; {_STAY}
""")
HOST = _one_line(f"set -- chroot setsid timeout; {_NEED} {_STAY}")

# A host with no shell, such as Bottlerocket, is read with the image's programs. Its dmesg sees the same kernel.
ON_HOST = f'if chroot {HOST_ROOT} sh -c : 2>/dev/null; then exec chroot {HOST_ROOT} "$@"; fi; exec "$@"'

TAKE_KEY = f"umask 077; cat >{WORK}/key && ssh-keygen -y -f {WORK}/key"

# The first call starts the command, apart from the stream that asked for it. Every call waits a while, and prints
# the output once it is whole. So a call can be repeated, and the command still runs once. The command comes on standard
# input, since kubectl puts its arguments in a URL, of which a proxy may take only 8 KiB.
STEP = _one_line(f"""
d={WORK}/$1; ticks=$(($2 * 10)); whole=; eval "$(cat)";
[ -n "$whole" ] || {{ echo "the command was cut short" >&2; exit 1; }};
if mkdir "$d" 2>/dev/null; then
  setsid sh -c 'd=$1; shift; "$@" >"$d/out" 2>"$d/err" & echo $! >"$d/pid"; wait $!;
    echo $? >"$d/ending"; mv "$d/ending" "$d/code"' sh "$d" "$@" </dev/null >/dev/null 2>&1 & fi;
[ -d "$d" ] || {{ echo "cannot write to {WORK}" >&2; exit 1; }};
until [ -e "$d/code" ]; do [ $((ticks -= 1)) -ge 0 ] || {{ echo "{END} running"; exit 0; }}; sleep 0.1; done;
cat "$d/err" >&2 && cat "$d/out" && printf '\\n{END}\\n' >&2 && printf '\\n{END} %s\\n' "$(cat "$d/code")"
""")
END_STEP = f'[ -e "{WORK}/$1/code" ] || kill "$(cat "{WORK}/$1/pid")"'

# /dev/shm is the pod's own memory, so the variables reach no disk.
TAKE_PRIVATE_ENV = "umask 077; cat >/dev/shm/rackcheck-env"
WITH_PRIVATE_ENV = '. /dev/shm/rackcheck-env; exec "$@"'
