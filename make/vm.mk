# The tests on Debian's 6.1 and 6.12 kernels, under QEMU. They are too slow for CI.

# Each word is PACKAGE[:RUN[:SKIP]]. Emulation leaves time only for the tests that lean most on the kernel.
VM_TESTS ?= \
	'test/network:TestEncryption$$|DamageIsUndone|AnsweredOnTheUnderlay|OnlyFromNodes|StrictReversePath|VPN' \
	'test/fastpath:EveryKindOfFlow/on|ShortConnections|EntriesLive' \
	'test/policy:RealTwoEndsWithIPVS' \
	'test/hostfw:Restore|NoAlarm' \
	'test/plugin:WithoutADaemon|FirstPacket|HostPortAnswers|UDPSender|OnlyFromItsOwn|DelSucceeds|GCRemoves|DamageOnTheNode|DamagedStore' \
	'test/flows:OldKernel' \
	internal/kernel/nft \
	'test/vm::Measure|RealDrivers'

# On the newest long-term kernel, what differs from 6.1, and the return to Calico.
VM_LTS_TESTS ?= 'test/fastpath:TunnelAgrees/over_IPv4|ShortConnections' \
	'test/flows:AScan|WithIPVS' \
	'test/flannel:TestFlannel/Calico$$' \
	'test/vm:MeasureKernelWireGuard|RealDrivers'

.PHONY: test-vm test-arm64 test-cgroup2

test-vm: ## Run namespace tests on Linux 6.1 and 6.12 in a virtual machine
	$(if $(VM_TESTS),test/vm/run $(VM_TESTS))
	$(if $(VM_LTS_TESTS),VM_KERNEL=6.12 test/vm/run $(VM_LTS_TESTS))

ARM64_TESTS ?= test/vm:SCTPReachesAPod test/plugin

test-arm64: ## Run the plugin's tests, and pods on two nodes, on an emulated arm64 machine
	VM_ARCH=arm64 test/vm/run $(ARM64_TESTS)

test-cgroup2: ## Install the manifest on a real node with cgroup v2, in a virtual machine
	VM_CPUS=$${VM_CPUS:-2} scripts/lab test/vm/run test/e2e:TestManifestOnCgroupV2
