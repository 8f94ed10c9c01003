package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// patience bounds the wait for a process to start or a fleet to form.
const patience = 30 * time.Second

// A process is a child that ends when its standard input does, and so with this
// program. It can be stopped and started again.
type process struct {
	name      string
	args, env []string
	readyLine string // part of the line that it prints when it is ready
	wrapped   bool   // it is a shell, which must live to kill its own child

	cmd   *exec.Cmd // nil while stopped
	stdin io.WriteCloser
	ready chan struct{}
	ended chan string // receives the last line when the output ends
}

func (p *process) start(t *testing.T) {
	cmd := exec.Command(p.args[0], p.args[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), p.env...), os.Stderr
	p.stdin = must(cmd.StdinPipe())
	stdout := must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatalf("%s: %v", p.name, err)
	}
	ready, ended := make(chan struct{}, 1), make(chan string, 1)
	p.cmd, p.ready, p.ended = cmd, ready, ended
	go func() {
		var last string
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if last = lines.Text(); strings.Contains(last, p.readyLine) {
				ready <- struct{}{}
			}
		}
		ended <- last
	}()
}

// awaitReady may be called once for each start.
func (p *process) awaitReady(t *testing.T) {
	select {
	case <-p.ready:
	case last := <-p.ended:
		t.Fatalf("%s has ended; its last line was %q", p.name, last)
	case <-time.After(patience):
		t.Fatalf("%s is not ready after %v", p.name, patience)
	}
}

func (p *process) tell(t *testing.T, line string) {
	if _, err := fmt.Fprintln(p.stdin, line); err != nil {
		t.Fatalf("%s: %v", p.name, err)
	}
}

// stop kills the process. One that has ended by itself spoils the run.
func (p *process) stop(t *testing.T) {
	if p.cmd == nil {
		return
	}
	select {
	case last := <-p.ended:
		t.Errorf("%s ended early; its last line was %q", p.name, last)
	default:
	}
	if !p.wrapped {
		_ = p.cmd.Process.Kill()
	}
	p.stdin.Close()
	_ = p.cmd.Wait() // it reports the kill
	p.cmd = nil
}

// freeAddrs picks loopback ports below the ephemeral range, where no outgoing
// connection can take one while its process is down.
func freeAddrs(t *testing.T, count int) []string {
	var addrs []string
	for _, offset := range rand.Perm(2_000)[:100] {
		if addr := fmt.Sprint("127.0.0.1:", 30_000+offset); isFree(addr) {
			addrs = append(addrs, addr)
		}
		if len(addrs) == count {
			return addrs
		}
	}
	t.Fatal("found too few free ports")
	return nil
}

func isFree(addr string) bool {
	tcp, err := net.Listen("tcp", addr)
	if err != nil {
		return false
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", addr)
	return err == nil && udp.Close() == nil
}
