package process

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	. "ottla.dev/e2e/harness"
)

// excusedSkips are the reasons for which franz-go's tests may skip themselves: share groups, and that Ottla lists
// Produce from version 0 as Apache Kafka does, without which old versions of librdkafka would not compress.
var excusedSkips = regexp.MustCompile(`does not support share groups|still takes produce v2`)

// TestFranzGoSuite runs the tests of franz-go's own client package, as its module has them, against three brokers.
// KGO_TEST_RECORDS=500000 gives them their full size.
func TestFranzGoSuite(t *testing.T) {
	r := startWith(t, combined(1, 2, 3), nil)
	runSuite(t, r, "-skip=^Test(SCRAM|OAuth)Auth")

	withLogin := format(t, combined(1))
	node, addr := withLogin.Node(1), fmt.Sprint("127.0.0.1:", FreePorts(1))
	listeners := fmt.Sprintf("PLAINTEXT://%s,LOGIN://%s,CONTROLLER://%s", node.BrokerAddr, addr, node.ControllerAddr)
	withLogin.amend(node, Settings{
		"listeners": listeners, "advertised.listeners": listeners, "sasl.enabled.mechanisms": "SCRAM-SHA-256,OAUTHBEARER",
		"listener.name.login.oauthbearer.sasl.server.callback.handler.class": "org.apache.kafka.common.security.oauthbearer." +
			"internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler",
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,LOGIN:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
	})
	must(t, withLogin.Start())
	withLogin.setPassword("alice")
	runSuite(t, withLogin, "-run=^Test(SCRAM|OAuth)Auth",
		"KGO_TEST_SCRAM=alice:"+password, "KGO_TEST_SCRAM_SEEDS="+addr, "KGO_TEST_OAUTH_SEEDS="+addr)
}

func runSuite(t *testing.T, r rig, choice string, env ...string) {
	suite := Command(t.Context(), "go", "test", "-json", "-count=1", "-vet=off", "-timeout=30m", "-parallel=32", choice, "github.com/twmb/franz-go/pkg/kgo")
	suite.Env = append(append(os.Environ(), env...), "KGO_SEEDS="+strings.Join(r.Bootstrap(), ","), "KGO_LOG_LEVEL=error",
		"KGO_TEST_RECORDS="+cmp.Or(os.Getenv("KGO_TEST_RECORDS"), "5000"))
	events, err := suite.CombinedOutput()

	said, outcomes := map[string]string{}, map[string]int{}
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		if json.Unmarshal(line, &event) != nil {
			event.Output = string(line)
		}
		said[event.Test] += event.Output
		if event.Test == "" {
			continue
		}
		outcomes[event.Action]++
		if event.Action == "fail" || event.Action == "skip" && !excusedSkips.MatchString(said[event.Test]) {
			t.Errorf("%.4000s", said[event.Test])
		}
	}
	if err != nil || outcomes["pass"] == 0 {
		t.Errorf("the suite ended with %v:\n%.4000s", err, said[""])
	}
	t.Logf("%d passed, %d skipped", outcomes["pass"], outcomes["skip"])
}
