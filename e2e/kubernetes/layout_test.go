package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"ottla.dev/e2e/harness"
)

// layout is the cluster demo as a client sees it.
type layout struct {
	Racks  map[int32]string
	Topics map[string]struct {
		Partitions []struct {
			Leader        int32
			Replicas, ISR []int32
		}
		Settings map[string]string
	}
}

func (n namespace) awaitLayout(what string, check func(layout) error) {
	n.t.Helper()
	n.must(harness.Await(what, func(context.Context) error {
		output, err := n.try("", "exec", "orders", "--", "/orders", "layout")
		if err != nil {
			return err
		}
		var found layout
		if err := json.Unmarshal([]byte(output.Stdout), &found); err != nil {
			return err
		}
		return check(found)
	}))
}

// awaitSetting waits for a topic's setting, which is empty while it has Kafka's default.
func (n namespace) awaitSetting(topic, key, want string) {
	n.t.Helper()
	n.awaitLayout(key, func(l layout) error {
		if found, exists := l.Topics[topic]; !exists || found.Settings[key] != want {
			return fmt.Errorf("topic %s is %+v", topic, found)
		}
		return nil
	})
}

// awaitEven waits until the operator calls the cluster balanced, and a client agrees.
func (n namespace) awaitEven(brokers int) {
	n.t.Helper()
	n.awaitHealthy()
	n.awaitCondition(cluster, "Balanced", "True")
	n.awaitLayout("an even layout", func(l layout) error {
		if len(l.Racks) != brokers {
			return fmt.Errorf("the brokers are %v", l.Racks)
		}
		return l.checkEven()
	})
}

func (l layout) checkEven() error {
	leaders, byRack := map[int32]int{}, map[string]map[int32]int{}
	for broker, rack := range l.Racks {
		if byRack[rack] == nil {
			byRack[rack] = map[int32]int{}
		}
		leaders[broker], byRack[rack][broker] = 0, 0
	}
	for name, topic := range l.Topics {
		if strings.Contains(fmt.Sprint(topic.Settings), "throttled") {
			return fmt.Errorf("%s is still throttled", name)
		}
		for index, partition := range topic.Partitions {
			racks := map[string]bool{}
			for _, broker := range partition.ISR {
				rack := l.Racks[broker]
				if rack == "" {
					return fmt.Errorf("broker %d has no rack", broker)
				}
				racks[rack] = true
				byRack[rack][broker]++
			}
			if len(racks) != len(partition.Replicas) || partition.Leader != partition.Replicas[0] {
				return fmt.Errorf("%s-%d is %+v with racks %v", name, index, partition, l.Racks)
			}
			leaders[partition.Leader]++
		}
	}
	for rack, replicas := range byRack {
		if !isEven(replicas) {
			return fmt.Errorf("the replicas in rack %s are %v", rack, replicas)
		}
	}
	if !isEven(leaders) {
		return fmt.Errorf("the leaders are %v", leaders)
	}
	return nil
}

func isEven(counts map[int32]int) bool {
	mean := 0.0
	for _, count := range counts {
		mean += float64(count) / float64(len(counts))
	}
	for _, count := range counts {
		if math.Abs(float64(count)-mean) > max(mean/10, 1) {
			return false
		}
	}
	return true
}
