"""Going through a loop in a region: with its body recorded once, or else unrolled."""

from dataclasses import replace

from reversediff.errors import NoRegion
from reversediff.recording.regions.bodies import Body, Guess, Loop
from reversediff.recording.regions.closing import close
from reversediff.recording.regions.flow import Block, Ending
from reversediff.recording.regions.forms import Mismatch
from reversediff.recording.regions.iterables import Rows
from reversediff.recording.regions.walk import Arrivals, Edge, Frame, Walker, as_refusal, extend

# Loops this short are unrolled. So are longer ones inside a region, if nothing else will do.
SHORT, _LONGEST_UNROLLED = 4, 64

# The first iterations are made apart if they are unlike the rest, as when `previous` is None.
_MOST_PEELED = 2

_MOST_TRIES = 12


def run_loop(walker: Walker, frame: Frame, header: Block, edge: Edge) -> Arrivals:
    """The ways out of a loop."""
    if header.ending is not Ending.HAS_ITEM:
        return _run(Loop(walker, frame, header, None), edge)
    top = len(header.stack) - 1
    if type(rows := edge.state[top]) is not Rows:
        raise NoRegion("goes through a generator", frame.outline.site(header.start))
    with walker.heap.iterating(rows.sources):
        return _run(
            Loop(walker, frame, header, rows), edge._replace(state=edge.state | {top: None})
        )


def _run(loop: Loop, entry: Edge) -> Arrivals:
    exits, is_outermost = Arrivals(list), not loop.walker.region.events
    edge: Edge | None = entry
    peeled = 0
    while edge is not None and (loop.count is None or loop.count > SHORT):
        if not isinstance(found := _rolled(loop, edge), NoRegion):
            extend(exits, found)
            return exits
        if isinstance(found, Mismatch) and peeled < _MOST_PEELED:
            edge, peeled = _unrolled(loop, edge, exits), peeled + 1
            continue
        # Python can unroll an outermost loop by itself, and will try those inside it.
        fits = not is_outermost and (loop.count or 0) <= _LONGEST_UNROLLED
        for _ in range(_LONGEST_UNROLLED + 1 if fits else 0):
            if edge is not None and (loop.count is not None or edge.condition is entry.condition):
                edge = _unrolled(loop, edge, exits)
        if edge is not None:
            raise NoRegion(found.args[0], found.site)
    while edge is not None:
        edge = _unrolled(loop, edge, exits)
    return exits


def _unrolled(loop: Loop, edge: Edge, exits: Arrivals) -> Edge | None:
    """Make the first iteration as it is. This gives the way into the next, if there is one."""
    walker, region, rows = loop.walker, loop.walker.region, loop.rows
    region.switch(edge.condition)
    if rows is not None:
        has_item = region.test(rows.count > 0) if loop.count is None else loop.count > 0
        ending = edge._replace(condition=region.conditions.unless(edge.condition, has_item))
        extend(exits, walker.along(loop.header, 1, ending))
        edge = edge._replace(condition=region.conditions.both(edge.condition, has_item))
    arrivals = loop.iteration(edge, 0) if region.is_possible(edge.condition) else Arrivals(list)
    back = arrivals.pop(loop.header, None)
    extend(exits, arrivals)
    region.switch(True)
    loop.rows = rows and rows.skipping(1)
    return walker.merged(back) if back else None


def _rolled(loop: Loop, edge: Edge) -> Arrivals | NoRegion:
    region = loop.walker.region
    checkpoint, guess, previous = region.checkpoint(), Guess(can_leave=loop.rows is None), None
    try:
        for _ in range(_MOST_TRIES):
            body = Body(loop, edge, guess)
            better, new = body.better_guess(), body.new_places
            # What two tries both write is older than either. Anything else, the body has made.
            older = [place for place in new if previous and place in previous.written]
            is_repeat = previous is not None and previous.guess == guess
            is_confirmed = is_repeat or not (new or body.outdated)
            if better == guess and is_confirmed and not older:
                return close(body, previous)
            region.roll_back(checkpoint)
            guess, previous = replace(better, forms=better.forms | body.forms_of(older)), body
        raise NoRegion("changes something new in every iteration", loop.site)
    except (NoRegion, Exception) as error:
        reason = as_refusal(error, loop.site)
        region.roll_back(checkpoint)
        return reason
