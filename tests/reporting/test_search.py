import re

from tests.support.workspaces import get_day


def test_filters_and_search_select_the_expected_faults(results):
    results.add_days(20)
    sensor = {"kind": "sensor", "component": "return_air_temp", "why": "It read 21.0 °C all day."}
    ids = {
        "valve": results.add_fault(range(1, 4), magnitude=1.0),
        "frozen": results.add_fault(range(6, 9), ("east/ahu10",), fault="stuck", **sensor),
        "bias": results.add_fault(range(15, 20), ("west/ahu1",), fault="bias", magnitude=-3.0, **sensor),
        "shared": results.add_fault(
            [12], ("east/box1", "east/box2"), component="chilled_water", fault="unavailable"
        ),
    }
    results.take_step(ids["frozen"], "assign", assignee="Al")
    results.take_step(ids["bias"], "assign", assignee="Alice", note="Ticket 4711")
    expected_by_query = {
        "q=Al": "frozen",
        "q=ali": "bias",
        "q=frozen": "frozen",
        "q=COOLING+Valve": "valve",
        "q=wide+open": "valve",
        "q=return+air+temperature": "bias frozen",
        "q=reads+low": "bias",
        "q=reads+high": "",
        "q=no+chilled+water": "shared",
        "q=east+/+ahu1": "valve",
        "q=ahu": "bias frozen valve",
        "q=box2": "shared",
        "q=colder": "shared valve",
        "q=4711": "bias",
        f"q={ids['valve']}": "valve",
        f"q={ids['shared'][:8]}": "shared",
        "q=%25": "",
        "assignee=Al": "frozen",
        f"first={get_day(3)}&last={get_day(6)}": "frozen valve",
        f"first={get_day(9)}": "bias shared",
        f"last={get_day(0)}": "",
        "kind=sensor&building=east": "frozen",
    }
    names_by_id = {fault_id: name for name, fault_id in ids.items()}
    for query, expected in expected_by_query.items():
        page_ids = re.findall(r'href="/faults/(\w+)"', results.browser.get(f"/faults?{query}").text)
        api_ids = [
            order["fault_id"] for order in results.browser.get(f"/api/faults?state=any&{query}").json()
        ]
        assert page_ids == api_ids, query
        assert " ".join(sorted(map(names_by_id.get, page_ids))) == expected, query
