"""The CronJob that starts a site's nightly run from inside its cluster."""

import math
from datetime import time

import yaml

from rackcheck.launch.kubernetes.manifests import dns_label
from rackcheck.launch.schedules import SPARE_MINUTES, name_for
from rackcheck.model.errors import InputError
from rackcheck.model.site import Site

SITE_FOLDER = "/site"
SECRET = "rackcheck"
# The shell hands on a stop and waits again, so that rackcheck deletes its pods. Rejected and incomplete are results.
_RUN = (
    "rackcheck \"$@\" & run=$!; trap 'kill $run; wait $run; exit 143' TERM; "
    "wait $run; case $? in 0|1|3) ;; *) exit 2;; esac"
)


def cronjob(site: Site, file_name: str, at: time, image: str, claim: str) -> str:
    """`image` has rackcheck and kubectl. The volume `claim` holds the site file at its top, and gets the runs."""
    if not site.kubernetes:
        raise InputError("--kind cronjob is for a site with a [kubernetes] table; choose another --kind")
    if site.kubernetes.context:
        raise InputError(
            "kubernetes.context: a pod has only its own account; leave it out of the nightly run's site file"
        )
    path = f"{SITE_FOLDER}/{file_name}".replace("$", "$$")
    container = {
        "name": "rackcheck",
        "image": image,
        "command": ["sh", "-c", _RUN, "rackcheck-nightly", "run", "--site", path, "--profile", "nightly"],
        "envFrom": [{"secretRef": {"name": SECRET, "optional": True}}],
        "volumeMounts": [{"name": "site", "mountPath": SITE_FOLDER}],
    }
    pod = {
        "serviceAccountName": "rackcheck",
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 300,
        "containers": [container],
        "volumes": [{"name": "site", "persistentVolumeClaim": {"claimName": claim}}],
    }
    seconds = 60 * (math.ceil(site.nightly.budget_minutes) + SPARE_MINUTES)
    manifest = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": dns_label(name_for(site)), "namespace": site.kubernetes.namespace},
        "spec": {
            "schedule": f"{at.minute} {at.hour} * * *",
            "timeZone": "Etc/UTC",
            "concurrencyPolicy": "Forbid",
            # A second try could hide what the first one found.
            "jobTemplate": {"spec": {"backoffLimit": 0, "activeDeadlineSeconds": seconds, "template": {"spec": pod}}},
        },
    }
    return yaml.safe_dump(manifest, sort_keys=False, width=120)
