"""S3's credentials and endpoint. obstore reads none of the AWS files, so botocore does."""

import errno
import functools
import ipaddress
import logging
import socket
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from . import lazy_imports
from .access import (
    BucketAccess,
    ListingRoute,
    Provider,
    checked_endpoint,
    fill,
    variable,
    warn_unused,
)
from .proxies import proxy_for
from .renewal import Renewal, trusted_until
from .settings import Settings, is_true

logger = logging.getLogger("prefetchd")

# obstore takes these, and would not use them beside botocore. Each has a variable that works.
_LEFT_TO_BOTOCORE = {
    "role_arn": "a profile's role_arn, or AWS_ROLE_ARN",
    "role_session_name": "AWS_ROLE_SESSION_NAME",
    "web_identity_token_file": "AWS_WEB_IDENTITY_TOKEN_FILE",
    "endpoint_url_sts": "AWS_ENDPOINT_URL_STS",
    "container_credentials_relative_uri": "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "container_credentials_full_uri": "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "container_authorization_token_file": "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "metadata_endpoint": "AWS_EC2_METADATA_SERVICE_ENDPOINT",
}
_LEAST_LIFE_SECONDS = 90  # obstore uses a credential for a minute before it asks again
_VIRTUAL = "virtual_hosted_style_request"


def access(
    config: dict[str, Any], provider: Provider | None, root: str, settings: Settings
) -> BucketAccess:
    keys = _given_keys(config)
    has_login = bool(keys or provider or "profile" in config)
    session = lazy_imports.required("botocore.session").Session(profile=config.pop("profile", None))
    profile, services = _profile(session)
    fill(
        config,
        endpoint=config.pop("aws_endpoint_url_s3", config.pop("endpoint_url_s3", None))
        or variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        or services.get("s3", {}).get("endpoint_url")
        or profile.get("endpoint_url"),
        region=config.pop("default_region", None)
        or (getattr(provider, "config", None) or {}).get("region")
        or variable("AWS_REGION", "AWS_DEFAULT_REGION")
        or profile.get("region"),
        request_payer=variable("AWS_REQUEST_PAYER"),
    )
    config.setdefault("skip_signature", not has_login and is_true(variable("AWS_SKIP_SIGNATURE")))
    bucket_url = _place_bucket(config, profile, root, settings)
    # obstore would prefer this variable to an `endpoint` that it is given.
    fill(config, aws_endpoint_url_s3=config.get("endpoint"))
    if is_true(config["skip_signature"]):
        provider = None
    elif provider is None:
        if keys:
            session.set_credentials(*keys)
        provider = _provider(session, root, settings)
    route = ListingRoute(bucket_url, functools.partial(_signed, config, provider))
    is_express = is_true(config.get("s3_express", variable("AWS_S3_EXPRESS")))
    ca_bundle = variable("AWS_CA_BUNDLE") or profile.get("ca_bundle")
    return BucketAccess(config, provider, ca_bundle, None if is_express else route)


def _given_keys(config: dict[str, Any]) -> list[str | None]:
    for key in list(config):
        if way := _LEFT_TO_BOTOCORE.get(key.removeprefix("aws_")):
            del config[key]
            warn_unused(key, f"botocore logs in, and cannot take it; use {way}")
    keys = [config.pop(key, None) for key in ("access_key_id", "secret_access_key")]
    token = config.pop("session_token", None)
    if any(keys) != all(keys):
        raise ValueError("the storage options access_key_id and secret_access_key go together")
    if token and not any(keys):
        warn_unused("session_token", "it needs its two keys as options too")
    return [*keys, token] if any(keys) else []


def _profile(session: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its settings, and those of its `services` section."""
    try:
        profile = session.get_scoped_config()
        return profile, session.full_config.get("services", {}).get(profile.get("services"), {})
    except lazy_imports.required("botocore.exceptions").BotoCoreError as error:
        problem = str(error)  # its context quotes the file, so it is not kept
    raise ValueError(problem)


def _place_bucket(
    config: dict[str, Any], profile: Mapping[str, Any], root: str, settings: Settings
) -> str:
    """Puts the bucket in the host or in the path, and returns its URL."""
    bucket = root.partition("://")[2]
    default = f"https://s3.{config.get('region', 'us-east-1')}.amazonaws.com"
    endpoint = checked_endpoint(config.get("endpoint", default), root)
    parts = urlsplit(endpoint)
    host = parts.hostname or ""
    url = endpoint.replace("://", f"://{bucket}.", 1)

    def has_own_host() -> bool:
        return "endpoint" not in config or (not _is_address(host) and _may_exist(url, settings))

    asked = config.get(_VIRTUAL, variable("AWS_VIRTUAL_HOSTED_STYLE_REQUEST"))
    if asked is None:  # as in botocore, a bucket that cannot go in the host stays in the path
        s3 = profile.get("s3")
        config[_VIRTUAL] = (
            isinstance(s3, Mapping)
            and s3.get("addressing_style") == "virtual"
            and lazy_imports.required("botocore.utils").check_dns_name(bucket)
            and has_own_host()
        )
    if not is_true(config.get(_VIRTUAL, asked)):
        return f"{endpoint}/{bucket}"
    # obstore's own rule is that such an endpoint names the bucket already.
    is_named = f"{host}.".startswith(f"{bucket}.") or parts.path.endswith(f"/{bucket}")
    if asked is not None and is_named and "endpoint" in config:
        return endpoint
    if asked is not None and not has_own_host():
        logger.warning(
            "%s: there is no host %s, so %s is taken for the bucket itself; "
            "if it has several, leave %s out",
            *(root, f"{bucket}.{host}", endpoint, _VIRTUAL),
        )
        return endpoint
    if "endpoint" in config:
        config["endpoint"] = url
    return url


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _may_exist(url: str, settings: Settings) -> bool:
    """Only a proxy knows the names behind it."""
    if not (settings.proxy_url or proxy_for(url)):
        try:
            socket.getaddrinfo(urlsplit(url).hostname, None)
        except socket.gaierror as error:
            return error.errno == socket.EAI_AGAIN
    return True


def _provider(session: Any, root: str, settings: Settings) -> Provider:
    credentials: Any = None

    def provide() -> dict[str, Any]:
        nonlocal credentials
        if (credentials := credentials or session.get_credentials()) is None:
            return {}
        frozen = credentials.get_frozen_credentials()
        if _is_ending(credentials):
            # After a failure, newer botocores hand out the old keys and rest for a minute or more.
            renewed = session.get_component("credential_provider").load_credentials()
            if renewed is None or renewed.method != credentials.method:
                raise LookupError(f"{credentials.method} no longer gives any")
            credentials, frozen = renewed, renewed.get_frozen_credentials()
        return {
            "access_key_id": frozen.access_key.strip(),
            "secret_access_key": frozen.secret_key.strip(),
            "token": frozen.token,
            "expires_at": trusted_until(),
        }

    errors = lazy_imports.required("botocore.exceptions")
    renewal = Renewal(provide, root, settings, errors.ConnectionError, errors.HTTPClientError)
    if not renewal():
        reason = "No AWS credentials were found (anon=True reads public data)"
        raise PermissionError(errno.EACCES, reason, root)
    return renewal


def _is_ending(credentials: Any) -> bool:
    """AWS honours an instance's keys past their end while its metadata service is down."""
    is_temporary = hasattr(credentials, "refresh_needed") and credentials.method != "iam-role"
    return is_temporary and bool(credentials.refresh_needed(_LEAST_LIFE_SECONDS))


def _signed(
    config: Mapping[str, Any], provider: Provider | None, url: str, headers: Mapping[str, str]
) -> dict[str, str]:
    request = lazy_imports.required("botocore.awsrequest").AWSRequest("GET", url, headers)
    if is_true(payer := config.get("request_payer")) or str(payer).lower() == "requester":
        request.headers["x-amz-request-payer"] = "requester"
    if provider:
        given = provider()
        keys = lazy_imports.required("botocore.credentials").Credentials(
            given["access_key_id"], given["secret_access_key"], given.get("token")
        )
        region = config.get("region", "us-east-1")
        lazy_imports.required("botocore.auth").S3SigV4Auth(keys, "s3", region).add_auth(request)
    return dict(request.headers)
