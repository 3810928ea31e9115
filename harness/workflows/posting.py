"""Posts to a webhook. Its URL is a secret, and httpx's errors can quote it, so none of their words are passed on."""

import os
import ssl

import httpx

from harness.model.errors import InputError

TIMEOUT_S = 15.0


def url_in(variable: str) -> str:
    if not (url := os.environ.get(variable, "").strip()):
        raise InputError(f"${variable} is not set; set it to the webhook's URL")
    if not url.lower().startswith(("https://", "http://")) or len(url.split()) > 1:
        raise _unfit(variable)
    return url


def _unfit(variable: str) -> InputError:
    return InputError(f"${variable} is not an http or https URL; correct it")


def post(variable: str, body: str) -> None:
    """Sends JSON to the URL in an environment variable. Any failure is an InputError."""
    url, headers = url_in(variable), {"Content-Type": "application/json"}
    try:
        # The system's certificates count, since a site's own server is often signed by its own authority.
        trusted = ssl.create_default_context()
        with httpx.stream("POST", url, content=body, headers=headers, timeout=TIMEOUT_S, verify=trusted) as answer:
            if not answer.is_success:
                raise InputError(f"the server answered HTTP {answer.status_code}; check the URL in ${variable}")
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
        raise _unfit(variable) from None
    except (httpx.HTTPError, OSError) as error:
        raise InputError(f"no answer ({type(error).__name__}); check the network and the URL in ${variable}") from None
