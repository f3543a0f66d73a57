"""How requests open and join incidents."""

import itertools

from g1_flight_recorder.bundle.incident import Reason, Run
from g1_flight_recorder.bundle.opening import group_requests, join, open_incident
from g1_flight_recorder.profile import Profile

S = 10**9


def trip(name, time_s):
    return Reason(reason=name, time_ns=int(time_s * S), guard_bits=1)


def opened(reason):
    return open_incident("id", Run(profile=Profile(), clock_id="sim"), reason, 0)


def test_the_order_of_arrival_changes_nothing():
    for first, *others in itertools.permutations([("a", 10), ("b", 11), ("c", 12.5)]):
        incident = opened(trip(*first))
        for other in others:
            join(incident, trip(*other))
        assert [reason.reason for reason in incident.reasons] == ["a", "b", "c"]
        assert (incident.t0_ns, incident.window_ns()) == (10 * S, (7 * S, int(14.5 * S)))


def test_requests_are_grouped_as_a_recorder_would_group_them():
    incidents = group_requests([trip("c", 13.5), trip("a", 10), trip("b", 11), trip("b", 12.9)], opened)
    assert [[(each.reason, each.count) for each in i.reasons] for i in incidents] == [[("a", 1), ("b", 2)], [("c", 1)]]
