"""Copies and fills in every octave of size, each behind a late kernel, and checked on the device with octaves.cuh."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, Skip
from gpuvet.oracles.copies import octaves, plans
from gpuvet.oracles.copies.octaves import EDGE, Span
from gpuvet.oracles.copies.plans import Box, Copy, Fill
from gpuvet.oracles.mismatch import DEVICE_POISON, HOST_POISON
from gpuvet.programs.copies.issuer import Issuer, fill_call, issuers
from gpuvet.programs.support.kinds import Block, peek
from gpuvet.programs.support.lanes import delay

_WHOLE = 2**64 - 1  # the mask of a pattern that does not repeat
_ROW = 1536


class Sweep:
    """`call` is cuMemcpyDtoD, cuMemcpy, cuMemcpy2D, cuMemsetD8 and so on; cuMemcpyHtoD also stands for its reverse."""

    def __init__(self, gpu: Gpu, data: Data, call: str, through: str, top: int) -> None:
        self.gpu, self.call = gpu, call
        self.spans = octaves.spans(data, top)
        if "2D" in call:  # within the device, it may refuse rows unlike those of cuMemAllocPitch
            self.spans = [Span(span.size, span.key) for span in self.spans]
        nbytes = octaves.room(self.spans)
        gpu.require_memory(2 * nbytes)
        if through != "device" and 8 * nbytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise Skip(f"needs {nbytes >> 20} MiB on the host, more than an eighth of the target's memory")
        self.source, self.target = Block(gpu, "device", nbytes), Block(gpu, "device", nbytes)
        self.host = None if through == "device" else Block(gpu, through, nbytes)
        self.item = int(call.rpartition("D")[2]) // 8 if "Memset" in call else 1

    def run(self) -> Iterator[Any]:
        """What octaves.every_size() expects."""
        for issuer in issuers(self.gpu, "both"):
            yield self._first_fault(issuer)
        yield peek(self.gpu, self.target.ptr + self.spans[-1].target * self.item, 1)

    def _first_fault(self, issuer: Issuer) -> str:
        reports = self.gpu.upload(np.tile(np.array([0, _WHOLE], np.uint64), len(self.spans)))
        self.gpu.sync()
        checked = []
        for index, span in enumerate(self.spans):
            box, mask = self._box(span.target * self.item, span.size), _WHOLE
            if self.host and (fault := self._download(issuer, span, self.host)) != "none":
                return fault
            self._stall(issuer)
            self._launch("paint_span", issuer, self.target, Box(box.end, 0), 0, mask)  # all poison
            if "Memset" in self.call:
                fill = Fill(box, int.from_bytes(span.bytes(0, self.item).tobytes(), "little"), self.item)
                work = partial(Issuer.fill, target=self.target, fill=fill)
                text, mask = f"{issuer.name(fill_call(fill))} of {fill}", self.item - 1
            else:
                copy = Copy(box, box._replace(start=span.source))
                if not self.host:
                    self._launch("paint_span", issuer, self.source, copy.source, span.key, mask)
                source = self.host or self.source
                work = partial(Issuer.copy, call=self.call, target=self.target, source=source, copy=copy)
                text = f"{issuer.name(self.call)} of {copy}"
            work(issuer)
            self._launch("check_span", issuer, self.target, box, span.key, mask, reports[2 * index :])
            checked.append((text, box, work))
            if self.host:  # which the next span overwrites
                issuer.wait()
                if (fault := _verdict(text, box, self.gpu.download(reports[2 * index : 2 * index + 2]))) != "none":
                    return self._blame_download(issuer, span, self.host, [(0, box.end - box.start)], fault)
        issuer.wait()
        found = zip(checked, self.gpu.download(reports).reshape(-1, 2), strict=True)
        faults = (issuer.accuse(_verdict(text, box, report), work) for (text, box, work), report in found)
        return next((fault for fault in faults if fault != "none"), "none")

    def _download(self, issuer: Issuer, span: Span, host: Block) -> str:
        """Only the ends are looked at here. The rest is checked once it is back on the device."""
        box, array = self._box(span.source, span.size), host.host()
        size = box.end - box.start
        array[box.start - EDGE : box.start + EDGE] = array[box.end - EDGE : box.end + EDGE] = HOST_POISON
        self._stall(issuer)
        self._launch("paint_span", issuer, self.source, box._replace(start=span.target), span.key, _WHOLE)
        issuer.copy(self.call.replace("HtoD", "DtoH"), host, self.source, Copy(box, box._replace(start=span.target)))
        if issuer.form == "async":
            issuer.wait()
        return self._blame_download(issuer, span, host, [(max(0, size - EDGE), size), (0, min(size, EDGE))], "none")

    def _blame_download(self, issuer: Issuer, span: Span, host: Block, parts: list[tuple[int, int]], other: str) -> str:
        """What is wrong with these parts of the host's copy or with the bytes around it; if nothing is, `other`."""
        box, array = self._box(span.source, span.size), host.host()
        found = [(start, array[box.start + start : box.start + end].copy()) for start, end in parts]
        text = f"{issuer.name(self.call.replace('HtoD', 'DtoH'))} to the host's {box}"
        for start, got in found:
            if (fault := plans.difference(span.bytes(start, got.size), got)) != "none":
                return f"{text}, from its byte {start} on: {fault}"
        around = np.concatenate([array[box.start - EDGE : box.start], array[box.end : box.end + EDGE]])
        return other if np.all(around == HOST_POISON) else f"{text} changed bytes around it"

    def _box(self, start: int, size: int) -> Box:
        if "2D" not in self.call:
            return Box(start, size // self.item * self.item)
        rows = max(1, size // _ROW)
        return Box(start, _ROW, rows, pitch=_ROW, rows=rows)

    def _stall(self, issuer: Issuer) -> None:
        self.gpu.kernels.gpuvet_stall.grid(1, 1, stream=issuer.stream)(delay(self.gpu, 3))

    def _launch(self, kernel: str, issuer: Issuer, block: Block, box: Box, key: int, mask: int, *report: Any) -> None:
        launch = self.gpu.kernels.by_name[kernel].grid(min(1024, 1 + box.end // 2048), 256, stream=issuer.stream)
        launch(block.ptr, box.end + EDGE, box.start, box.end - box.start, key, mask, DEVICE_POISON, *report)


def _verdict(text: str, box: Box, report: Any) -> str:
    right, first = map(int, report)
    if right == box.end + EDGE:
        return "none"
    return f"{text}: {right} of the {box.end + EDGE} bytes in and around it are right, the first wrong at +{first}"
