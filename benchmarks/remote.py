"""The three strategies against a server on loopback that takes 50 ms to answer each request.

With --scale, the costs per core, per request and per shard from which to size a large job.
"""

import contextlib
import email.utils
import http.server
import itertools
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import numpy as np

import prefetchd
from prefetchd.storage.filesystems.local import LOCAL
from prefetchd.storage.index import index_file
from prefetchd.storage.index.cache import IndexCache
from prefetchd.storage.tfrecord.names import ShardSet

from . import workloads
from .measure import parser_for, print_row, short

LEAST_SPEEDUP = 10
RANKS = 1024
PAGE_KEYS = 1000
# One file stands for every shard in this bucket, so that start-up can be timed on very many.
MANY = ShardSet("train", 100_000, ".tfrecord")


class Site(NamedTuple):
    url: str
    requests: Any  # a counter that the server's process shares


class Result(NamedTuple):
    seconds: float
    first_batch_seconds: float
    cpu_seconds: float
    requests: int


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024


def _serve(root: Path, latency_seconds: float, requests: Any, ports: Any) -> None:
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            with requests.get_lock():
                requests.value += 1
            time.sleep(latency_seconds)
            route, _, query = self.path.partition("?")
            if "list-type" in query:
                self.list_many(dict(parse_qsl(query)))
                return
            if route.startswith("/many/train-"):
                route = "/many/one.tfrecord" if route.endswith(MANY.tail) else "/"
            if not (path := root / route[1:]).is_file():
                self.answer(404, {"Content-Length": 0})
                return
            status, asked = path.stat(), self.headers["Range"]
            first, last = map(int, asked[6:].split("-")) if asked else (0, status.st_size)
            last = min(last, status.st_size - 1)
            headers = {
                "Content-Length": last + 1 - first,
                "Content-Range": f"bytes {first}-{last}/{status.st_size}",
                "ETag": f'"{status.st_mtime_ns}"',
                "Last-Modified": email.utils.formatdate(status.st_mtime, usegmt=True),
            }
            self.answer(206 if asked else 200, headers)
            with open(path, "rb") as file, contextlib.suppress(ConnectionError):
                self.connection.sendfile(file, first, last + 1 - first)

        def list_many(self, query: dict[str, str]) -> None:
            status, first = (
                (root / "many/one.tfrecord").stat(),
                int(query.get("continuation-token", 0)),
            )
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(status.st_mtime))
            stop = 0 if "prefix" in query else min(first + PAGE_KEYS, MANY.total)
            page = "".join(
                f"<Contents><Key>{MANY.name(number)}</Key><Size>{status.st_size}</Size>"
                f"<LastModified>{when}</LastModified></Contents>"
                for number in range(first, stop)
            )
            if 0 < stop < MANY.total:
                page += f"<NextContinuationToken>{stop}</NextContinuationToken>"
            body = f"<ListBucketResult>{page}</ListBucketResult>".encode()
            self.answer(200, {"Content-Length": len(body)})
            self.wfile.write(body)

        def answer(self, status: int, headers: dict[str, object]) -> None:
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

    server = _Server(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # a closed loader hangs up
    ports.put(server.server_port)
    server.serve_forever()


@contextlib.contextmanager
def serving(root: Path, latency_seconds: float) -> Iterator[Site]:
    """In a process of its own, so that it shares no GIL with the loader."""
    context = multiprocessing.get_context("spawn")
    requests, ports = context.Value("q", 0), context.Queue()
    process = context.Process(target=_serve, args=(root, latency_seconds, requests, ports))
    process.start()
    try:
        yield Site(f"http://127.0.0.1:{ports.get(timeout=60)}", requests)
    finally:
        process.terminate()
        process.join()


def measure(site: Site, name: str, epochs: int = 1, **options: Any) -> Result:
    """From before the Loader is made to its last batch."""
    workload, labels = workloads.WORKLOADS[name], []
    site.requests.value, first_batch_seconds = 0, 0.0
    started, cpu_started = time.perf_counter(), time.process_time()
    with prefetchd.Loader(
        f"{site.url}/{name}/{name}@{workloads.SHARDS}.tfrecord",
        workload.batch_size,
        features=workload.features(),
        shuffle=True,
        shuffle_buffer=workload.shuffle_buffer,
        epochs=epochs,
        **options,
    ) as loader:
        for batch in loader:
            first_batch_seconds = first_batch_seconds or time.perf_counter() - started
            labels.append(batch["label"].copy())
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    counts = np.bincount(np.concatenate(labels), minlength=workload.records)
    if (counts != epochs).any():
        raise SystemExit("a record was lost or repeated")
    return Result(seconds, first_batch_seconds, cpu_seconds, site.requests.value)


def compare_strategies(site: Site, name: str, size: int, repeats: int) -> None:
    records = workloads.WORKLOADS[name].records
    title = f"`{name}`, {size / 1e6:,.0f} MB"
    print_row(title, "records/s", "MB/s", "x `serial`", "Requests", "First batch", is_header=True)
    serial = measure(site, name, strategy="serial")

    def report(label: str, repeats: int = repeats, **options: Any) -> float:
        results = [measure(site, name, **options) for _ in range(repeats)] or [serial]
        result = statistics.median_low(results)
        print_row(
            label,
            short(records / result.seconds),
            f"{size / 1e6 / result.seconds:,.0f}",
            f"{serial.seconds / result.seconds:.1f}",
            f"{result.requests:,}",
            f"{result.first_batch_seconds:.2f} s",
        )
        return serial.seconds / result.seconds

    report("`serial`", 0)
    report("`memory_queue`", strategy="memory_queue")
    speedup = report("`file_queue`, the default")
    report('`file_queue`, `memory="512MB"`', memory="512MB")
    with tempfile.TemporaryDirectory() as cache:
        cached = {"cache_dir": cache, "cache_bytes": 2 * size}
        report("`file_queue`, filling the disk cache", 1, storage_options=cached)
        report("`file_queue`, from the disk cache", storage_options=cached)
    if speedup < LEAST_SPEEDUP:
        raise SystemExit(f"file_queue is under {LEAST_SPEEDUP}x serial")


def report_streaming(site: Site, data: Path) -> None:
    print_row("Workload", "MB a CPU second", "Records a CPU second", "MB a request", is_header=True)
    for name in ("raw", "cifar", "tokens", "tabular", "jpeg"):
        size = sum(map(os.path.getsize, workloads.write(name, data)))
        result = min(measure(site, name) for _ in range(2))
        print_row(
            name,
            f"{size / 1e6 / result.cpu_seconds:,.0f}",
            short(workloads.WORKLOADS[name].records / result.cpu_seconds),
            f"{size / 1e6 / result.requests:.1f}",
        )


def report_counting(data: Path, latency_seconds: float) -> None:
    """Of links to a workload's shards, which leave its metadata behind."""
    workload, paths = workloads.WORKLOADS["cifar"], list(map(Path, workloads.write("cifar", data)))
    megabytes = sum(map(os.path.getsize, paths)) / 1e6

    def scanned_files() -> int:
        return len(list(Path(IndexCache().folder).glob(f"*{index_file.SUFFIX}")))

    with tempfile.TemporaryDirectory() as root, serving(Path(root), latency_seconds) as site:
        for path in paths:
            Path(root, path.name).symlink_to(path.resolve())
        source = f"{site.url}/cifar@{workloads.SHARDS}.tfrecord"
        with prefetchd.Loader(source, 1, features=workload.features()) as loader:
            before, started, cpu_started = scanned_files(), time.perf_counter(), time.process_time()
            records = len(loader)
            seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    if (records, scanned_files() - before) != (workload.records, len(paths)):
        raise SystemExit("counting did not scan every file")
    print_row(
        "Counting the records of files with no index",
        f"{megabytes / seconds:,.0f} MB/s, at {megabytes / cpu_seconds:,.0f} MB a CPU second",
    )


def report_picking(site: Site, data: Path) -> None:
    workload = workloads.WORKLOADS["cifar"]
    workloads.write("cifar", data)
    source = f"{site.url}/cifar/cifar@{workloads.SHARDS}.tfrecord"
    options = {"features": workload.features(), "shuffle": "global"}
    with prefetchd.Loader(source, workload.batch_size, **options) as loader:
        site.requests.value, started, cpu_started = 0, time.perf_counter(), time.process_time()
        records = sum(len(batch["label"]) for batch in itertools.islice(loader, 100))
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        cost = f"{site.requests.value / cpu_seconds:,.0f} requests a CPU second"
        print_row('`shuffle="global"`', f"{records / seconds:,.0f} records/s, at {cost}")


def _start_a_rank(url: str) -> tuple[float, float, int]:
    """The seconds, CPU seconds and memory that it takes to get the first batch."""

    def first_batch(source: str, **ranks: int) -> None:
        options = {"endpoint": url, "anon": True}
        with prefetchd.Loader(
            source, 4, shuffle=True, shuffle_buffer=16, storage_options=options, **ranks
        ) as loader:
            next(iter(loader))

    def peak_bytes() -> int:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak * (1 if sys.platform == "darwin" else 1024)

    first_batch("s3://many/one.tfrecord")  # so that imports are not counted
    started, cpu_started, before = time.perf_counter(), time.process_time(), peak_bytes()
    first_batch(f"s3://many/{MANY}", rank=RANKS // 2, world_size=RANKS)
    return time.perf_counter() - started, time.process_time() - cpu_started, peak_bytes() - before


def report_start_up(latency_seconds: float) -> None:
    with tempfile.TemporaryDirectory() as root:
        with prefetchd.Writer(f"{root}/many/one.tfrecord") as writer:
            for label in range(4):
                writer.write({"label": label})
        entries, header = index_file.read_index(LOCAL.file(f"{root}/many/one_tfrecord.prefetchd"))
        entry = entries["one.tfrecord"]
        one = index_file.ShardFacts("", entry.size, entry.fingerprint, None, entry.offsets.load())
        shards = [one._replace(name=MANY.name(number)) for number in range(MANY.total)]
        parts = list(index_file.serialise(shards, **header))
        Path(root, "many/train_tfrecord.prefetchd").write_bytes(b"".join(parts))
        fresh = multiprocessing.get_context("forkserver")
        with serving(Path(root), latency_seconds) as site, ProcessPoolExecutor(1, fresh) as rank:
            seconds, cpu_seconds, memory = rank.submit(_start_a_rank, site.url).result()
    print_row(
        f"One of {RANKS:,} ranks on {MANY.total:,} shards, to its first batch",
        f"{seconds:.1f} s, {cpu_seconds:.1f} CPU seconds, {site.requests.value:,} requests, "
        f"{memory / 1e6:,.0f} MB",
    )
    print_row("The index's header for those shards", f"{len(parts[0]) / 1e6:.1f} MB")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--workload", choices=workloads.WORKLOADS, default="cifar")
    parser.add_argument("--latency-ms", type=float, default=50)
    parser.add_argument("--repeats", type=int, default=3, help="of all but serial, which is steady")
    parser.add_argument("--scale", action="store_true")
    arguments = parser.parse_args()
    latency_seconds = arguments.latency_ms / 1000
    with serving(arguments.data, latency_seconds) as site, tempfile.TemporaryDirectory() as cache:
        os.environ["PREFETCHD_CACHE_DIR"] = cache
        if arguments.scale:
            report_streaming(site, arguments.data)
            print()
            print_row("Cost", "Measured", is_header=True)
            report_start_up(latency_seconds)
            report_counting(arguments.data, latency_seconds)
            report_picking(site, arguments.data)
        else:
            size = sum(map(os.path.getsize, workloads.write(arguments.workload, arguments.data)))
            compare_strategies(site, arguments.workload, size, arguments.repeats)


if __name__ == "__main__":
    main()
