package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ottla.dev/e2e/harness"
)

const aclCount = 10_000

// measureACLs runs the workload with the most requests as a super user, who is never checked, and as a user among
// many ACLs. Rounds differ by more than the two do, so they take turns, and are short and many.
func measureACLs(ctx context.Context, stage stage, report func(string, float64)) error {
	stage.security = harness.MutualTLS
	return stage.withCluster(harness.Nodes(stage.engine, harness.Combined, 1, 2, 3), func(cluster *harness.Cluster) error {
		if err := errors.Join(cluster.Start(), cluster.Admin(createACLs)); err != nil {
			return err
		}
		checked := small
		checked.client = []kgo.Opt{kgo.DialTLSConfig(cluster.Authority.Config(cluster.Authority.Issue("user-0")))}
		bench, rounds := &bench{cluster: cluster}, [2][]result{}
		for turn := range 8 {
			// In the order ABBA, which cancels a drift.
			which := (turn + 1) / 2 % 2
			result, err := bench.round(ctx, []workload{small, checked}[which], stage.measure/4)
			if err != nil {
				return err
			}
			rounds[which] = append(rounds[which], result)
		}
		for i, who := range []string{"as a super user", fmt.Sprintf("with %d ACLs", aclCount)} {
			report("records/s "+who, median(rounds[i], func(r result) float64 { return r.perSecond }))
			report("CPU µs a record "+who, median(rounds[i], func(r result) float64 { return r.cpu }))
		}
		return nil
	})
}

// createACLs puts half on the very prefix of the topics, each for another user, and half on names close to theirs.
func createACLs(ctx context.Context, admin *kadm.Client) error {
	var users, neighbours []string
	for i := range aclCount / 2 {
		users, neighbours = append(users, fmt.Sprint("User:CN=user-", i)), append(neighbours, fmt.Sprint("small", i, "-other"))
	}
	for _, acls := range []*kadm.ACLBuilder{kadm.NewACLs().Allow(users...).Topics("small"), kadm.NewACLs().Allow(users[0]).Topics(neighbours...)} {
		results, err := admin.CreateACLs(ctx, acls.AllowHosts("*").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpAll))
		for _, result := range results {
			err = errors.Join(err, result.Err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
