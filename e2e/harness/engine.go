// Package harness runs Ottla and Apache Kafka nodes, alone or mixed, as real processes on loopback.
package harness

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Engine is a program that takes the verbs format and serve.
type Engine string

const (
	Ottla Engine = "ottla"
	Kafka Engine = "kafka"
)

// commandTimeout ends a tool that waits for something that never comes.
const commandTimeout = 3 * time.Minute

// Program is the engine's executable. OTTLA_BIN overrides Ottla's.
func (e Engine) Program() string {
	_, thisFile, _, _ := runtime.Caller(0)
	e2e := filepath.Dir(filepath.Dir(thisFile))
	if e == Kafka {
		return filepath.Join(e2e, "kafka-peer", "kafka-peer")
	}
	if path := os.Getenv("OTTLA_BIN"); path != "" {
		return path
	}
	return filepath.Join(e2e, "..", "target", "release", "ottla")
}

// Command prepares a process that cannot outlive this one.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if program == Kafka.Program() && args[0] != "serve" {
		// A short-lived JVM starts in half the time without its optimising compiler.
		cmd.Env = append(os.Environ(), "KAFKA_OPTS=-XX:TieredStopAtLevel=1")
	}
	return cmd
}

// Output is what a finished program wrote.
type Output struct{ Stdout, Stderr string }

func (o Output) String() string { return o.Stdout + o.Stderr }

// Run feeds stdin to a program and waits for it. An error quotes the program's output.
func Run(stdin, program string, args ...string) (Output, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := Command(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	output := Output{stdout.String(), stderr.String()}
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, output)
	}
	return output, err
}
