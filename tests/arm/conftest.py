def pytest_terminal_summary(terminalreporter):
    """List each case's error and read-back, for the table in docs/reference/arm.md."""
    reports = (one for kind in ("passed", "failed") for one in terminalreporter.getreports(kind))
    results = (dict(one.user_properties).get("result") for one in reports)
    for line in sorted(filter(None, results)):
        terminalreporter.line(line)
