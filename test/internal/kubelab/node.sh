#!/usr/bin/env bash
# Turns a network namespace into a machine for a kubelet.
# Usage: node.sh boot NAME FOLDER. FOLDER, under /run, holds the node's files and logs.
set -euo pipefail
stage=$1 name=$2 dir=$3

unified() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# Moves this process into new cgroups, which become the node's roots.
join_cgroups() {
	local own=$PODWAY_LAB_CGROUP-$name-$RANDOM$RANDOM controllers path cgroup
	if unified; then
		# Only the root may hold processes and still pass controllers on.
		mkdir "/sys/fs/cgroup/$own"
		echo $$ >"/sys/fs/cgroup/$own/cgroup.procs"
		return
	fi
	while IFS=: read -r _ controllers path; do
		[[ -n $controllers ]] || continue
		cgroup=/sys/fs/cgroup/${controllers#name=}
		if [[ -d $cgroup$path ]]; then # a container sees its own cgroup at the top
			cgroup+=$path
		fi
		mkdir "$cgroup/$own"
		if [[ $controllers == cpuset ]]; then
			cat "$cgroup/cpuset.cpus" >"$cgroup/$own/cpuset.cpus"
			cat "$cgroup/cpuset.mems" >"$cgroup/$own/cpuset.mems"
		fi
		echo $$ >"$cgroup/$own/cgroup.procs"
	done <<<"$(</proc/self/cgroup)"
}

mount_sys() {
	local version=1 controllers controller
	unified && version=2
	umount --lazy /sys # or runc would find the machine's cgroup mounts
	mount -t sysfs sysfs /sys
	mount -t bpf bpf /sys/fs/bpf
	if ((version == 2)); then
		mount -t cgroup2 cgroup2 /sys/fs/cgroup
		mkdir /sys/fs/cgroup/init
		echo 1 >/sys/fs/cgroup/init/cgroup.procs
		sed -E 's/[a-z_]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
		return
	fi
	mount -t tmpfs tmpfs /sys/fs/cgroup
	while IFS=: read -r _ controllers _; do
		[[ -n $controllers ]] || continue
		mkdir "/sys/fs/cgroup/${controllers#name=}"
		mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
		if [[ $controllers == *,* ]]; then
			for controller in ${controllers//,/ }; do ln -s "$controllers" "/sys/fs/cgroup/$controller"; done
		fi
	done </proc/self/cgroup
}

# The node sees the machine's programs, and writes only to memory.
mount_files() {
	local path
	mkdir "$dir/run"
	mount -t tmpfs tmpfs "$dir/run"
	mkdir -p "$dir/run${dir#/run}"
	mount --bind "$dir" "$dir/run${dir#/run}"
	mount --rbind "$dir/run" /run
	for path in /etc /opt /usr/lib /usr/libexec /var/lib /var/log; do
		mkdir -p "/run/layers$path"/{upper,work}
		mount -t overlay -o "lowerdir=$path,upperdir=/run/layers$path/upper,workdir=/run/layers$path/work" overlay "$path"
	done
	for path in /etc/cni /opt/cni /usr/lib/cni /var/lib/{cni,containerd,containers,kubelet,podway} \
		/var/log/{containers,pods}; do
		mkdir -p "$path"
		mount -t tmpfs -o mode=755 tmpfs "$path"
	done
	rm -f /etc/resolv.conf /etc/hosts
	echo "nameserver 192.168.0.1" >/etc/resolv.conf
	printf '127.0.0.1 localhost\n::1 localhost\n' >/etc/hosts
}

# These settings are the whole machine's. The kubelet is shown the values that it wants.
protect_sysctls() {
	local path setting
	for path in /proc/sys/{vm,kernel,fs}; do
		mount --bind -o ro "$path" "$path"
	done
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		path=$(mktemp -p /run)
		echo "${setting#*=}" >"$path"
		mount --bind "$path" "/proc/sys/${setting%=*}"
	done
}

# supervise NAME keeps a program running while the file NAME.args holds its arguments.
supervise() {
	local args
	while sleep 0.2; do
		[[ -e $dir/$1.args ]] || continue
		mapfile -t args <"$dir/$1.args"
		"$1" "${args[@]}" >>"$dir/$1.log" 2>&1 &
		echo $! >"$dir/$1.pid"
		wait $! 2>/dev/null || true
	done
}

case $stage in
boot) exec unshare --mount --pid --uts --ipc --fork --kill-child --mount-proc bash "$0" confine "$name" "$dir" ;;
confine)
	join_cgroups
	exec unshare --cgroup bash "$0" init "$name" "$dir"
	;;
init)
	echo "$name" >/proc/sys/kernel/hostname
	mount_sys
	mount_files
	protect_sysctls
	mount --make-rshared /
	export _CRIO_ROOTLESS=1 # CRI-O then lowers no OOM score, which a nested machine may not
	for program in containerd crio kubelet kube-proxy; do supervise $program & done
	touch "$dir/booted"
	wait
	;;
esac
