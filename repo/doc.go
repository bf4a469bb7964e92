// Package repo carries operating system packages across the gap.
//
// On the connected side, [Resolve] and [Repository.WriteISO] make a package repository from a distribution's
// archives. On the far side, [Match] chooses a host's ISO and [OpenISO] reads it in user space. On the host,
// a [System] finds what is missing, simulates the transaction and installs, with apt, dnf or yum.
package repo
