"""The interface of simpleperf's `simpleperf_report_lib`, so that its scripts run on pyunwind's stacks."""

from pyunwind.compat.simpleperf.report_lib import GetReportLib, ReportLib
from pyunwind.compat.simpleperf.structs import (
    CallChainEntryStructure,
    CallChainStructure,
    EventCounterStructure,
    EventCountersViewStructure,
    EventStruct,
    MappingStruct,
    SampleStruct,
    SymbolStruct,
    TracingDataFormatStruct,
    TracingFieldFormatStruct,
)

__all__ = [
    "CallChainEntryStructure",
    "CallChainStructure",
    "EventCounterStructure",
    "EventCountersViewStructure",
    "EventStruct",
    "GetReportLib",
    "MappingStruct",
    "ReportLib",
    "SampleStruct",
    "SymbolStruct",
    "TracingDataFormatStruct",
    "TracingFieldFormatStruct",
]
