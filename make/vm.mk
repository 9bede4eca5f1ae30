# The tests on Debian's 6.1 kernel, under QEMU. They are too slow for CI.

# Each word is PACKAGE[:RUN[:SKIP]]. Emulation leaves time only for the tests that lean most on the kernel.
VM_TESTS ?= \
	'test/network:TestEncryption$$|DamageIsUndone|AnsweredOnTheUnderlay|OnlyFromNodes|StrictReversePath|VPN' \
	'test/fastpath:EveryKindOfFlow/on' \
	'test/hostfw:Restore|NoAlarm' \
	'test/plugin:WithoutADaemon|FirstPacket|HostPortAnswers|UDPSender|OnlyFromItsOwn|DelSucceeds|GCRemoves|DamageOnTheNode|DamagedStore' \
	internal/kernel/nft \
	test/vm

.PHONY: test-vm

test-vm: ## Run namespace tests on Linux 6.1 in a virtual machine
	test/vm/run $(VM_TESTS)
