package hostfw

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/podway/podway/internal/lab"
	"github.com/podway/podway/test/testkit"
)

// useManagers makes $pkg the unpacked packages, and $dir a folder for their settings.
func (w *world) useManagers() {
	w.env += fmt.Sprintf(`pkg='%s' dir='%s'; lib=$(echo "$pkg"/usr/lib/*-linux-gnu)
		export PYTHONPATH="$pkg/usr/lib/python3/dist-packages" PYTHONDONTWRITEBYTECODE=1
		export LD_LIBRARY_PATH="$lib:$pkg/lib/${lib##*/}" GI_TYPELIB_PATH="$lib/girepository-1.0"
		export PATH="$pkg/usr/sbin:$pkg/usr/bin:$PATH" DBUS_SYSTEM_BUS_ADDRESS="unix:path=$dir/bus"
		ufw() { "$pkg/usr/sbin/ufw" --rootdir="$dir" --datadir="$dir" "$@"; }
		`, testkit.Path("firewalls"), w.t.TempDir())
}

func TestUfwIsReportedWithItsCommand(t *testing.T) {
	w := newWorld(t)
	w.useManagers()
	w.sh(`cp -r "$pkg/etc" "$pkg/lib" "$dir"; ln -s "$pkg/usr" "$dir"
		cp "$pkg"/usr/share/ufw/iptables/* "$pkg/usr/share/ufw/ufw.conf" "$dir/etc/ufw"
		sed -i 's/^IPT_SYSCTL=.*/IPT_SYSCTL=/' "$dir/etc/default/ufw"
		ufw --force enable`)
	w.start()
	w.wantBlocked(w.pods[0].Host, w.node.Addrs...)
	w.wantBlocked(w.Nodes[2].Host, w.pods[0].Addrs...)
	// Its FORWARD policy is DROP, which the daemon deals with itself.
	w.obey("ufw blocks traffic from pods to this node and UDP port 4789")
	w.wantOpen()

	w.sh("ufw default reject routed")
	w.wantBlocked(w.pods[0].Host, w.pods[1].Addrs...)
	// ufw reloads one family after the other, and may be slow enough for a report in between.
	w.obey("ufw blocks forwarded pod traffic;", "allow to 10.244.0.0/22", "allow to fd00:10:244::/62")
	w.wantOpen()
}

func TestFirewalldIsReportedWithItsCommand(t *testing.T) {
	w := newWorld(t)
	w.useManagers()
	w.sh(`cp -r "$pkg/etc/firewalld" "$dir"
		echo "<busconfig><listen>$DBUS_SYSTEM_BUS_ADDRESS</listen><policy context='default'>
			<allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/>
				</policy></busconfig>" >"$dir/bus.conf"`)
	until := func(script string) {
		lab.Eventually(t, script, func() error {
			_, err := w.node.Try("sh", "-ec", w.env+script)
			return err
		})
	}
	w.node.Start(exec.Command("sh", "-ec", w.env+`exec dbus-daemon --nofork --nosyslog --config-file="$dir/bus.conf"`))
	until(`test -S "$dir/bus"`)
	w.node.Start(exec.Command("sh", "-ec", w.env+
		`exec firewalld --nofork --nopid --log-target=console --log-file="$dir/log" \
			--system-config="$dir/firewalld" --default-config="$pkg/usr/lib/firewalld"`))
	until("nft list chain inet firewalld filter_IN_public")
	w.sh("firewall-cmd --permanent --zone=work --add-interface=eth0; firewall-cmd --reload")
	w.start().wantAllBlocked()
	w.obey("firewalld "+all, "--zone=work --add-port=4789/udp")
	w.wantOpen()
}
