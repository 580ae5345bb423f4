"""All that a record says about a run's circumstances, by a name for people."""

from backbench.store.records import Header


def conditions(header: Header) -> dict[str, str]:
    machine = header.machine
    facts = {
        "the machine": machine.machine_id,
        "the hardware": f"{machine.cpu or 'unknown'} ({machine.hardware_id[:6]})",
        "the number of usable cores": machine.usable_cores,
        "the OS": machine.os,
        "the power mode": machine.power_mode,
        "the power source": {True: "battery", False: "mains", None: None}[machine.on_battery],
        "the sampling": header.imported_from or ("--quick" if header.selection.quick else "full"),
        **{f"{t}'s device": name for t, name in header.devices.items() if not t.endswith(":cpu")},
        **header.versions,
    }
    return {name: str(value) for name, value in facts.items() if value is not None}
