"""Jobs of a user whose shell names a proxy."""

from support.shed import reports


def test_the_hosts_of_a_job_reach_each_other_without_the_proxy(shed):
    shed.env |= {"https_proxy": "http://127.0.0.1:1", "no_proxy": "intranet"}
    script = """
    from urllib.request import proxy_bypass
    report([bool(proxy_bypass(name)) for name in ("algo-1", "algo-2", "intranet", "elsewhere")])
    """
    assert reports(shed.run(script, "--hosts", "2").stdout)["algo-2"] == [True, True, True, False]
