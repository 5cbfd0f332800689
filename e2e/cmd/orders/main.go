// Command orders is the client that the Kubernetes tests run in a pod, with a Secret or a volume at /files. It writes
// to the topic "orders" until its standard input closes, and then checks that it can read exactly what it wrote.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/credentials"
	"ottla.dev/e2e/ledger"
)

const (
	topic      = "orders"
	partitions = 6
	patience   = 2 * time.Minute
)

const files = "/files"

func main() {
	log.SetFlags(0)
	if err := dispatch(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func dispatch(args []string) error {
	verb := strings.Join(args[:min(len(args), 1)], "")
	switch verb {
	case "idle":
		// Keeps the pod there for kubectl exec.
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		<-ctx.Done()
		return nil
	case "pack":
		return pack(files)
	case "unpack":
		return unpack(files)
	}
	// Read once, as most applications do.
	user, err := credentials.Read(files)
	if err != nil {
		return err
	}
	awaitService(user.Seeds)
	client, err := kgo.NewClient(user.With(kgo.MetadataMinAge(250 * time.Millisecond))...)
	if err != nil {
		return err
	}
	defer client.Close()
	switch admin := kadm.NewClient(client); {
	case verb == "write":
		return write(admin, user)
	case verb == "layout":
		return printLayout(admin)
	case verb == "count":
		return printCount(client)
	case verb == "skew":
		return skew(admin)
	case verb == "set" && len(args) == 4:
		return setTopicSetting(admin, args[1], args[2], args[3])
	}
	return errors.New("usage: orders idle | pack | unpack | write | layout | count | skew | set TOPIC KEY VALUE")
}

// awaitService allows for kube-proxy, which learns of a ready pod a moment after the operator does.
func awaitService(seeds []string) {
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		for _, address := range seeds {
			if connection, err := net.DialTimeout("tcp", address, time.Second); err == nil {
				connection.Close()
				return
			}
		}
	}
}

func write(admin *kadm.Client, user credentials.User) error {
	if err := createTopic(admin); err != nil {
		return err
	}

	orders, err := ledger.Start(user.Seeds, topic, partitions, user.Options...)
	if err != nil {
		return err
	}
	closed := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input just as well.
		close(closed)
	}()
	for {
		select {
		case <-time.After(time.Second):
			report(admin, orders)
		case <-closed:
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			records, err := orders.Finish(ctx)
			if err == nil {
				fmt.Printf("wrote %d records with acks=all, and read each once and in order\n", records)
			}
			return err
		}
	}
}

func createTopic(admin *kadm.Client) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	created, err := admin.CreateTopic(ctx, partitions, -1, nil, topic)
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	if err == nil {
		fmt.Printf("created %s with %d partitions of %d replicas\n", topic, created.NumPartitions, created.ReplicationFactor)
	}
	return err
}

func report(admin *kadm.Client, orders *ledger.Ledger) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if topics, err := admin.ListTopics(ctx, topic); err == nil && topics.Has(topic) {
		for _, partition := range topics[topic].Partitions {
			if partition.Leader < 0 {
				fmt.Printf("partition %d is offline\n", partition.Partition)
			}
		}
		acknowledged, _ := orders.Progress() // Finish reports a failed write.
		fmt.Printf("%d records in each partition; broker %d leads partition 0\n", acknowledged, topics[topic].Partitions[0].Leader)
	}
}
