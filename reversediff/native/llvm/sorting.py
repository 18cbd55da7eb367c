"""A stable sort of 64-bit integers that allocates nothing, compiled once for a process.

Each key is paired with its place. The pairs are dealt into buckets by the leading bits of their
distance from the least key, and a crowded bucket is dealt again. That leaves every pair near its
place, and one insertion sort finishes. Pairs that are in order, or in reverse, are not dealt.
"""

from functools import cache

from reversediff.native.llvm.jit import MachineCode

# A bucket with no more pairs than this is left to the insertion sort.
_CROWD = 24

# Writing to more buckets at once would leave the cache.
_MOST_BITS = 11

_PAIR = "<2 x i64>"


def work_size(length: int) -> int:
    """How many integers a sort needs: the pairs, a copy, and counts for each depth of dealing."""
    bits = min(length.bit_length(), _MOST_BITS)
    return 4 * length + ((64 // bits + 2) << bits if length > _CROWD else 0)


def _loop(counter: str, stop: str, body: str, **carried: int) -> str:
    """`body` for each `%counter` below `stop`, which must be positive.

    Each of `carried` starts at its number. The body defines its `.next`, which outlives the loop.
    """
    joins = "\n".join(
        f"  %{name} = phi i64 [{first}, %{counter}.before], [%{name}.next, %{counter}.latch]"
        for name, first in {counter: 0, **carried}.items()
    )
    return f"""
  br label %{counter}.before
{counter}.before:
  br label %{counter}.head
{counter}.head:
{joins}
{body}
  br label %{counter}.latch
{counter}.latch:
  %{counter}.next = add i64 %{counter}, 1
  %{counter}.more = icmp ne i64 %{counter}.next, {stop}
  br i1 %{counter}.more, label %{counter}.head, label %{counter}.end
{counter}.end:"""


def _pair(k: str) -> str:
    """Defines `%k.pair` and `%k.key`."""
    return f"""
  %{k}.at = getelementptr {_PAIR}, ptr %pairs, i64 %{k}
  %{k}.pair = load {_PAIR}, ptr %{k}.at, align 8
  %{k}.key = load i64, ptr %{k}.at"""


def _tally(k: str) -> str:
    """Adds one to the count of a pair's bucket, which was `%k.count`."""
    return f"""{_pair(k)}
  %{k}.distance = sub i64 %{k}.key, %least.next
  %{k}.bucket = lshr i64 %{k}.distance, %shift
  %{k}.counter = getelementptr i64, ptr %counts, i64 %{k}.bucket
  %{k}.count = load i64, ptr %{k}.counter
  %{k}.raised = add i64 %{k}.count, 1
  store i64 %{k}.raised, ptr %{k}.counter"""


_SURVEY = f"""{_pair("seen")}
  %least.next = call i64 @llvm.smin.i64(i64 %least, i64 %seen.key)
  %most.next = call i64 @llvm.smax.i64(i64 %most, i64 %seen.key)
  %is_late = icmp slt i64 %seen.key, %most
  %late.next = select i1 %is_late, i64 1, i64 %late
  %is_falling = icmp slt i64 %seen.key, %least
  %rising.next = select i1 %is_falling, i64 %rising, i64 1"""

_SWAP_ENDS = f"""{_pair("front")}
  %back = sub i64 %n.less, %front{_pair("back")}
  store {_PAIR} %back.pair, ptr %front.at, align 8
  store {_PAIR} %front.pair, ptr %back.at, align 8"""

_COUNTS_TO_STARTS = """
  %sized.at = getelementptr i64, ptr %counts, i64 %sized
  %size = load i64, ptr %sized.at
  store i64 %total, ptr %sized.at
  %total.next = add i64 %total, %size"""

_MOVE = f"""{_tally("moved")}
  %target = getelementptr {_PAIR}, ptr %spare, i64 %moved.count
  store {_PAIR} %moved.pair, ptr %target, align 8"""

# By now each bucket's count is where it ends.
_DEAL_AGAIN = f"""
  %bucket.at = getelementptr i64, ptr %counts, i64 %bucket
  %start.next = load i64, ptr %bucket.at
  %held = sub i64 %start.next, %start
  %is_crowded = icmp sgt i64 %held, {_CROWD}
  br i1 %is_crowded, label %again, label %onward
again:
  %part = getelementptr {_PAIR}, ptr %pairs, i64 %start
  call void @deal(ptr %part, i64 %held, ptr %spare, ptr %deeper)
  br label %onward
onward:"""

_DEAL = f"""
define internal void @deal(ptr %pairs, i64 %n, ptr %spare, ptr %counts) nounwind {{
{_loop("seen", "%n", _SURVEY, least=2**63 - 1, most=-(2**63), late=0, rising=0)}
  %is_sorted = icmp eq i64 %late.next, 0
  br i1 %is_sorted, label %done, label %unsorted
unsorted:
  %is_reversed = icmp eq i64 %rising.next, 0
  br i1 %is_reversed, label %reversed, label %mixed
reversed:
  %n.less = sub i64 %n, 1
  %n.half = lshr i64 %n, 1
{_loop("front", "%n.half", _SWAP_ENDS)}
  br label %done
mixed:
  %n.zeros = call i64 @llvm.ctlz.i64(i64 %n, i1 0)
  %n.bits = sub i64 64, %n.zeros
  %bits = call i64 @llvm.smin.i64(i64 %n.bits, i64 {_MOST_BITS})
  %range = sub i64 %most.next, %least.next
  %range.zeros = call i64 @llvm.ctlz.i64(i64 %range, i1 0)
  %range.bits = sub i64 64, %range.zeros
  %excess = sub i64 %range.bits, %bits
  %shift = call i64 @llvm.smax.i64(i64 %excess, i64 0)
  %last = lshr i64 %range, %shift
  %buckets = add i64 %last, 1
  %deeper = getelementptr i64, ptr %counts, i64 %buckets
  %counts.bytes = mul i64 %buckets, 8
  call void @llvm.memset.p0.i64(ptr %counts, i8 0, i64 %counts.bytes, i1 0)
{_loop("counted", "%n", _tally("counted"))}
{_loop("sized", "%buckets", _COUNTS_TO_STARTS, total=0)}
{_loop("moved", "%n", _MOVE)}
  %pairs.bytes = mul i64 %n, 16
  call void @llvm.memcpy.p0.p0.i64(ptr %pairs, ptr %spare, i64 %pairs.bytes, i1 0)
{_loop("bucket", "%buckets", _DEAL_AGAIN, start=0)}
  br label %done
done:
  ret void
}}"""

_PAIR_UP = f"""
  %source = getelementptr i64, ptr %keys, i64 %place
  %key = load i64, ptr %source
  %key.to = getelementptr {_PAIR}, ptr %pairs, i64 %place
  %half = insertelement {_PAIR} poison, i64 %key, i32 0
  %whole = insertelement {_PAIR} %half, i64 %place, i32 1
  store {_PAIR} %whole, ptr %key.to, align 8"""

_INSERT = f"""{_pair("new")}
  br label %lifted
lifted:
  br label %look
look:
  %hole = phi ptr [%new.at, %lifted], [%previous, %shove]
  %is_first = icmp eq ptr %hole, %pairs
  br i1 %is_first, label %settle, label %compare
compare:
  %previous = getelementptr {_PAIR}, ptr %hole, i64 -1
  %previous.key = load i64, ptr %previous
  %precedes = icmp slt i64 %new.key, %previous.key
  br i1 %precedes, label %shove, label %settle
shove:
  %previous.pair = load {_PAIR}, ptr %previous, align 8
  store {_PAIR} %previous.pair, ptr %hole, align 8
  br label %look
settle:
  store {_PAIR} %new.pair, ptr %hole, align 8"""

_KEEP_PLACE = f"""{_pair("rank")}
  %origin = extractelement {_PAIR} %rank.pair, i32 1
  %origin.to = getelementptr i64, ptr %keys, i64 %rank
  store i64 %origin, ptr %origin.to"""

_SORT_ROW = f"""
  %first = mul i64 %row, %n
  %keys = getelementptr i64, ptr %rows, i64 %first
{_loop("place", "%n", _PAIR_UP)}
  br i1 %is_long, label %long, label %nearly_sorted
long:
  call void @deal(ptr %pairs, i64 %n, ptr %spare, ptr %counts)
  br label %nearly_sorted
nearly_sorted:
{_loop("new", "%n", _INSERT)}
{_loop("rank", "%n", _KEEP_PLACE)}"""

_MODULE = f"""
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.ctlz.i64(i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
{_DEAL}

define void @argsort(ptr %rows, ptr %count.at, ptr %n.at, ptr %pairs) nounwind {{
  %count = load i64, ptr %count.at
  %n = load i64, ptr %n.at
  %is_long = icmp sgt i64 %n, {_CROWD}
  %spare = getelementptr {_PAIR}, ptr %pairs, i64 %n
  %counts = getelementptr {_PAIR}, ptr %spare, i64 %n
{_loop("row", "%count", _SORT_ROW)}
  ret void
}}"""

_kept: list[MachineCode] = []


@cache
def argsort_address() -> int:
    """`argsort(rows, &count, &length, work)`, which replaces each row of keys by its order."""
    _kept.append(code := MachineCode(_MODULE))
    return code.address_of("argsort")
