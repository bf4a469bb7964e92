//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

const sshPassword = `pa $s 'w' "o" \rd`

// An sshCase is a way in which a host, or the operator's machine, is set up.
// The host has a user anna, with sshPassword, the lab's key and sudo.
type sshCase struct {
	name     string
	fields   string // of the host in the Cluster file
	operator string // a script run on the operator's machine, where $key is accepted by every host
	host     string // a script run on the host
	undo     string // and one that reverses it
	sshd     string
	sudoers  string
	env      []string
	fails    []string // what the refusal says; none for a case that works
}

const (
	byKey      = "privateKeyPath: key"
	byPassword = "user: anna, passwordEnv: PASSWORD"
	// The key logs in, so only sudo sees the password.
	byKeyAndSudo = "user: anna, privateKeyPath: key, sudoPasswordEnv: PASSWORD"

	encryptKey = `cp "$key" locked; ssh-keygen -q -p -N "$PASSWORD" -f locked`
	// Only the second host may log in.
	onlyThroughJump = "AllowUsers *@10.77.0.12"
	agentFolders    = "/var/tmp /tmp /var/lib /dev/shm /run /root"
	scriptTools     = "chmod df head mktemp rm sha256sum tail uname"
)

func loginShell(shell string) sshCase {
	return sshCase{name: shell, fields: byPassword, host: "chsh -s /usr/bin/" + shell + " anna", undo: "chsh -s /bin/bash anna"}
}

func noexec(folders string) (host, undo string) {
	return "for d in " + folders + "; do mount --rbind $d $d; mount -o remount,bind,noexec $d; done",
		"for d in " + folders + "; do mount -o remount,bind,exec $d; done"
}

func sshCases() []sshCase {
	noexecTmp, undoTmp := noexec("/tmp /var/tmp")
	noexecAll, undoAll := noexec(agentFolders)
	const chinese = `localedef -i zh_CN -f UTF-8 zh_CN.UTF-8; printf 'LANG=zh_CN.UTF-8\nLANGUAGE=zh_CN\nLC_ALL=zh_CN.UTF-8\n' | tee /etc/default/locale >/etc/environment`
	const english = ": >/etc/default/locale; : >/etc/environment"
	return []sshCase{
		{name: "key", fields: byKey},
		{name: "standard key name", operator: `cp "$key" .ssh/id_rsa`},
		{name: "passphrase", fields: "privateKeyPath: locked, passphraseEnv: PASSWORD", operator: encryptKey},
		{name: "ssh-agent", env: []string{"SSH_AUTH_SOCK=" + lab.Path("agent.sock")}},
		{name: "ssh config", sshd: "Port 2222\nAllowUsers anna", fields: "sudoPasswordEnv: PASSWORD",
			operator: `printf 'Match exec true\n  User nobody\nHost 10.77.0.*\n  User anna\n  Port 2222\n  IdentityFile ~/key\n' >.ssh/config`},
		{name: "bastion", fields: byKey + ", bastion: 10.77.0.12", sshd: onlyThroughJump},
		{name: "ProxyJump", fields: byKey, sshd: onlyThroughJump,
			operator: `printf 'Host 10.77.0.11\n  ProxyJump gate\nHost gate\n  HostName 10.77.0.12\n  User root\n' >.ssh/config`},
		{name: "ProxyCommand", fields: byKey, sshd: onlyThroughJump,
			operator: `echo "ProxyCommand ssh -F none -i $key -o UserKnownHostsFile=$PWD/gate -o StrictHostKeyChecking=accept-new -W %h:%p root@10.77.0.12" >.ssh/config`},
		{name: "only an RSA host key on record", fields: byKey, operator: "ssh-keyscan -t rsa 10.77.0.11 | grep . >.ssh/known_hosts"},
		{name: "password", fields: byPassword},
		{name: "keyboard-interactive", fields: byPassword, sshd: "PasswordAuthentication no\nKbdInteractiveAuthentication yes"},
		{name: "key and then password", fields: byPassword + ", " + byKey, sshd: "AuthenticationMethods publickey,password"},
		{name: "key and sudo password", fields: byKeyAndSudo, sshd: "PasswordAuthentication no"},
		{name: "sudo with no password", fields: "user: anna, " + byKey, sudoers: "anna ALL=(ALL) NOPASSWD: ALL"},
		{name: "root with no sudo", fields: byKey, host: "mv /usr/bin/sudo /opt", undo: "mv /opt/sudo /usr/bin"},
		loginShell("fish"),
		loginShell("tcsh"),
		{name: "bash as sh", fields: byPassword, host: "ln -sf bash /bin/sh", undo: "ln -sf dash /bin/sh"},
		{name: "busybox", fields: byKey, host: "for p in " + scriptTools + "; do ln -s /bin/busybox /usr/sbin/$p; done; ln -sf busybox /bin/sh",
			undo: "ln -sf dash /bin/sh; cd /usr/sbin; /bin/rm " + scriptTools},
		{name: "noise", fields: byPassword, sshd: "Banner /etc/issue", sudoers: "Defaults lecture=always",
			host: `echo 'echo Welcome; echo oops >&2; printf "\e[1mno newline"; set -x' >~anna/.bashrc`, undo: ": >~anna/.bashrc"},
		{name: "Chinese locale", fields: byPassword, host: chinese, undo: english, sshd: "PasswordAuthentication no\nKbdInteractiveAuthentication yes"},
		{name: "no SFTP, no forwarding, two sessions", fields: byPassword, sshd: "DisableForwarding yes\nMaxSessions 2",
			host: "sed -i 's/^Subsystem/#&/' /etc/ssh/sshd_config"},
		{name: "requiretty", fields: byPassword, sudoers: "Defaults requiretty, use_pty", sshd: "MaxSessions 1"},
		{name: "requiretty in Chinese, with an older sudo's defaults", fields: byPassword, sudoers: "Defaults requiretty, !use_pty", host: chinese, undo: english},
		{name: "umask 077", fields: byPassword, sudoers: "Defaults umask=0077", host: "echo umask 077 >~anna/.bashrc", undo: ": >~anna/.bashrc"},
		{name: "secure_path", fields: byPassword, sudoers: `Defaults secure_path="/sbin:/bin"`},
		{name: "noexec tmp", fields: byKey, host: noexecTmp, undo: undoTmp},
		{name: "tmp smaller than the agent", fields: byKey, host: "mount -t tmpfs -o size=16m tmpfs /var/tmp", undo: "umount -l /var/tmp"},

		{name: "refused", fields: byKey + ", port: 2200", fails: []string{"ssh-refused", "refused the connection"}},
		{name: "silent", fields: byKey + ", timeout: 1", host: "ip route add blackhole 10.77.0.1", undo: "ip route del blackhole 10.77.0.1",
			fails: []string{"ssh-timeout", "did not answer"}},
		{name: "wrong password", fields: "user: anna, password: wrong", fails: []string{"ssh-auth", "refused the password"}},
		{name: "no passphrase", fields: "privateKeyPath: locked", operator: encryptKey, fails: []string{"ssh-key", "passphraseEnv"}},
		{name: "changed host key", fields: byKey, operator: `echo "10.77.0.11 $(ssh-keygen -y -f "$key")" >.ssh/known_hosts`,
			fails: []string{"host-key-changed", "ssh-keygen -R 10.77.0.11"}},
		{name: "no login shell", fields: byPassword, host: "chsh -s /usr/sbin/nologin anna", undo: "chsh -s /bin/bash anna",
			fails: []string{"ssh-shell", "not available"}},
		{name: "wrong sudo password", fields: byPassword + ", sudoPassword: wrong", fails: []string{"sudo-password", "sudo refused"}},
		{name: "wrong sudo password on a terminal", fields: byPassword + ", sudoPassword: wrong", sudoers: "Defaults requiretty",
			fails: []string{"sudo-password", "sudo refused"}},
		{name: "not in sudoers", fields: "user: ben, passwordEnv: PASSWORD", host: `useradd -m ben; echo "ben:$1" | chpasswd`,
			fails: []string{"sudo-denied", "not in the sudoers file"}},
		{name: "no sudo", fields: byPassword, host: "mv /usr/bin/sudo /opt", undo: "mv /opt/sudo /usr/bin", fails: []string{"sudo-missing"}},
		{name: "no room for the agent", fields: byKey, host: noexecAll, undo: undoAll, fails: []string{"agent-room", "does not allow programs"}},
	}
}

// configureSSH replaces what the last call added to sshd's and sudo's settings.
func configureSSH(t *testing.T, h *lab.Host, sshd, sudoers string) {
	t.Helper()
	check(t, h.WriteFile("/etc/ssh/sshd_config.d/00-test.conf", sshd+"\n", 0o644))
	check(t, h.WriteFile("/etc/sudoers.d/zz-test", sudoers+"\n", 0o440))
	h.Sh("systemctl reset-failed ssh; systemctl restart ssh").Must(t)
}

func addAnna(t *testing.T, h *lab.Host) {
	t.Helper()
	check(t, h.AddUser("anna", sshPassword))
	h.Sh("cp -r /root/.ssh ~anna; chown -R anna ~anna/.ssh").Must(t)
}

// TestSSH tries logins, shells and sudo set-ups against real sshd.
func TestSSH(t *testing.T) {
	l := lab.Start(t, 2)
	h := l.Hosts[0]
	bundle, err := l.Bundle(upstream.Manifest{})
	check(t, err)
	check(t, h.InstallPackages("busybox", "fish", "tcsh", "locales"))
	addAnna(t, h)
	// Each case must find the key in its own way, so it leaves its standard place.
	key := lab.Path("key")
	check(t, os.Rename(lab.Key, key))
	socket := lab.Path("agent.sock")
	check(t, l.Start(lab.Command{Args: []string{"ssh-agent", "-D", "-a", socket}}).WaitFor("Agent pid"))
	l.Start(lab.Command{Args: []string{"ssh-add", key}, Env: []string{"SSH_AUTH_SOCK=" + socket}}).Wait().Must(t)

	for _, c := range sshCases() {
		t.Run(c.name, func(t *testing.T) {
			env := append([]string{"PASSWORD=" + sshPassword, "key=" + key}, c.env...)
			l.Start(lab.Command{Args: []string{"sh", "-ec", "rm -f .ssh/*; " + c.operator}, Env: env}).Wait().Must(t)
			h.Sh(c.host, sshPassword).Must(t)
			defer func() { h.Sh(c.undo).Must(t) }()
			configureSSH(t, h, c.sshd, c.sudoers)
			write(t, "cluster.yaml", fmt.Sprintf(`apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata: {name: lab}
spec:
  hosts:
  - {name: %[1]s, address: %[2]s, %[3]s}
  roleGroups: {control-plane: [%[1]s], worker: [%[1]s]}
  etcd: {type: kubeadm}
  network: {plugin: bridge}
`, h.Name, h.Address, c.fields))

			result := l.StartKkbundle(lab.Command{Args: []string{"install", "-a", bundle, "-f", "cluster.yaml", "--dry-run"}, Env: env}).Wait()
			// A table may break a line anywhere.
			output := strings.Join(strings.Fields(result.Output()), " ")
			lacks(t, "the output", output, sshPassword)
			if c.fails != nil {
				result.Want(t, 4)
				contains(t, "the refusal", output, c.fails...)
			} else {
				result.Want(t, 0)
				contains(t, "known_hosts", read(t, ".ssh/known_hosts"), h.Address)
			}
			equal(t, "copies of the agent", h.Sh("find "+agentFolders+" -maxdepth 1 -name 'kkbundle-agent.*'").Must(t), "")
		})
	}
	lacks(t, "the host's journal", h.Run("journalctl", "--no-pager").Must(t), sshPassword)
}
