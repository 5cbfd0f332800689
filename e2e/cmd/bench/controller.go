package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ottla.dev/e2e/harness"
)

const pretendBrokers, largeTopics, largeTopicPartitions = 100, 1000, 1000

// measureController takes one real controller through a life with a million partitions of three replicas. Its brokers
// only register and send heartbeats.
func measureController(ctx context.Context, stage stage, report func(string, float64)) error {
	return stage.withCluster(harness.Nodes(stage.engine, harness.Controller, 1000), func(cluster *harness.Cluster) error {
		ctx, cancel := context.WithTimeout(ctx, 5*harness.Patience)
		defer cancel()
		controller := cluster.Nodes[0]
		// A port that refused would get them fenced.
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close()
		client, err := kgo.NewClient(kgo.SeedBrokers(controller.ControllerAddr), kgo.DisableClientMetrics())
		if err != nil {
			return err
		}
		defer client.Close()
		fleet := &fleet{controller: client.SeedBrokers()[0]}
		start := func() error {
			if err := controller.Start(); err != nil {
				return err
			}
			_, err := cluster.AwaitQuorum()
			return err
		}
		if err := cmp.Or(start(), fleet.register(ctx, cluster.ID, listener.Addr().(*net.TCPAddr))); err != nil {
			return err
		}
		var beating sync.WaitGroup
		defer beating.Wait()
		defer cancel()
		beating.Go(func() { fleet.keepAlive(ctx) })

		memory := func(name string) error {
			usage, err := readUsage(cluster)
			report(name+", MiB", float64(usage.peakKiB)/1024)
			return err
		}
		if err := timeStep(report, "Create 1,000,000 partitions on 100 brokers", func() error { return fleet.createTopics(ctx) }); err != nil {
			return err
		}
		fleet.hasLeft.Store(true)
		err = timeStep(report, "Move one broker's 10,000 leaders, and take it out of 30,000 ISRs", func() error { return fleet.beat(ctx, 0, true) })
		if err = cmp.Or(err, cluster.Await("a snapshot", func(context.Context) error { return hasSnapshot(controller) }), memory("Peak resident memory")); err != nil {
			return err
		}
		controller.Kill()
		err = timeStep(report, "From kill -9 until it has loaded its snapshot and log, and answers", func() error {
			return cmp.Or(start(), cluster.Await("an answer", func(ctx context.Context) error { return fleet.beat(ctx, 1, false) }))
		})
		return cmp.Or(err, memory("Peak resident memory after that"))
	})
}

func hasSnapshot(controller *harness.Node) error {
	in := func(pattern string) int {
		files, _ := filepath.Glob(filepath.Join(controller.DataDir(), "__cluster_metadata-0", pattern))
		return len(files)
	}
	if in("*.checkpoint") == 0 || in("*.tmp") > 0 {
		return errors.New("it is being written")
	}
	return nil
}

// fleet plays the brokers. The first is the one that leaves.
type fleet struct {
	controller *kgo.Broker
	epochs     []int64
	hasLeft    atomic.Bool
}

func (f *fleet) register(ctx context.Context, clusterID string, address *net.TCPAddr) error {
	hello := kmsg.NewPtrApiVersionsRequest()
	hello.ClientSoftwareName, hello.ClientSoftwareVersion = "bench", "1"
	versions, err := hello.RequestWith(ctx, f.controller)
	if err != nil {
		return err
	}
	request := kmsg.NewPtrBrokerRegistrationRequest()
	request.ClusterID = clusterID
	request.Listeners = []kmsg.BrokerRegistrationRequestListener{{Name: "PLAINTEXT", Host: address.IP.String(), Port: uint16(address.Port)}}
	for _, feature := range versions.SupportedFeatures {
		request.Features = append(request.Features, kmsg.BrokerRegistrationRequestFeature{
			Name: feature.Name, MinSupportedVersion: feature.MinVersion, MaxSupportedVersion: feature.MaxVersion,
		})
	}
	for id := range int32(pretendBrokers) {
		request.BrokerID, request.LogDirs = id, make([][16]byte, 1)
		rand.Read(request.IncarnationID[:])
		rand.Read(request.LogDirs[0][:])
		registered, err := request.RequestWith(ctx, f.controller)
		if err != nil {
			return err
		}
		f.epochs = append(f.epochs, registered.BrokerEpoch)
		if err := cmp.Or(kerr.ErrorForCode(registered.ErrorCode), f.beat(ctx, id, false)); err != nil {
			return err
		}
	}
	return nil
}

// beat returns once what the heartbeat has changed is committed.
func (f *fleet) beat(ctx context.Context, id int32, fenced bool) error {
	request := kmsg.NewPtrBrokerHeartbeatRequest()
	request.BrokerID, request.BrokerEpoch, request.CurrentMetadataOffset, request.WantFence = id, f.epochs[id], math.MaxInt32, fenced
	answer, err := request.RequestWith(ctx, f.controller)
	if err == nil && (answer.ErrorCode != 0 || answer.IsFenced != fenced) {
		return fmt.Errorf("broker %d is told %+v", id, answer)
	}
	return err
}

func (f *fleet) keepAlive(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
		var round sync.WaitGroup
		for id := range int32(pretendBrokers) {
			if id != 0 || !f.hasLeft.Load() {
				round.Go(func() { _ = f.beat(ctx, id, false) }) // It fails while the controller is down.
			}
		}
		round.Wait()
	}
}

func (f *fleet) createTopics(ctx context.Context) error {
	for index := range largeTopics {
		request := kmsg.NewPtrCreateTopicsRequest()
		request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: fmt.Sprint("large-", index), NumPartitions: largeTopicPartitions, ReplicationFactor: 3}}
		created, err := request.RequestWith(ctx, f.controller)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(created.Topics[0].ErrorCode); err != nil {
			return err
		}
	}
	return nil
}
