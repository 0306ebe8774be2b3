// Command faults runs Sluice's producers and workers as real processes against
// real servers, injects faults, and checks the history against Sluice's promises.
// README.md describes the workloads, the faults and the checks.
package main
