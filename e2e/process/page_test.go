package process

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	. "ottla.dev/e2e/harness"
)

// document is a page as Chromium has built it.
type document struct{ *html.Node }

// browse leaves a screenshot, which `go test -artifacts` keeps.
func browse(t *testing.T, url, name string) document {
	t.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(), "--window-size=1280,1100",
		"--hide-scrollbars", "--screenshot=" + filepath.Join(t.ArtifactDir(), name+".png"), "--dump-dom", url,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	output, err := Run("", "chromium", args...)
	must(t, err)
	root, err := html.Parse(strings.NewReader(output.Stdout))
	must(t, err)
	return document{root}
}

// all finds the elements with this tag, #id or .class.
func (d document) all(selector string) (found []document) {
	for node := range d.Descendants() {
		has := func(attribute html.Attribute) bool {
			return attribute.Key == "id" && "#"+attribute.Val == selector ||
				attribute.Key == "class" && selector[0] == '.' && slices.Contains(strings.Fields(attribute.Val), selector[1:])
		}
		if node.Type == html.ElementNode && (node.Data == selector || slices.ContainsFunc(node.Attr, has)) {
			found = append(found, document{node})
		}
	}
	return found
}

func (d document) text(selector string) string {
	var words []string
	for _, element := range d.all(selector) {
		for node := range element.Descendants() {
			if node.Type == html.TextNode {
				words = append(words, node.Data)
			}
		}
	}
	return strings.Join(words, " ")
}

// tiles counts the replicas on the map, without its legend.
func (d document) tiles() string {
	tiles := d.all("#partitions")[0].all("tbody")[0]
	return fmt.Sprint(len(tiles.all(".leader")), len(tiles.all(".follower")), len(tiles.all(".behind")), len(tiles.all(".offline")))
}

func TestStatusPage(t *testing.T) {
	r := startWith(t, Spec{Nodes: Nodes(Ottla, Combined, 1, 2, 3)}, nil)
	c, addr := r.cli(), Loopback(FreePorts(1))
	c.run("topic create orders --partitions 12")
	c.run("topic create scratch --partitions 3 --replicas 1")
	c.exits(0, lines(numbered("order", 1234)), "produce orders")
	c.run("group reset billing --topic orders --to start --yes")
	c.run("group reset --topic orders --to end --yes", hostile)
	c.run("topic create clicks --partitions 6")
	c.trickle("clicks")
	background(t, c.command("status-page --listen "+addr))
	look := func(name string, patterns ...string) document {
		must(t, r.Await("the page to be "+name, func(context.Context) error {
			response, err := http.Get("http://" + addr)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			page, _ := io.ReadAll(response.Body) // A part does not match.
			return match(string(page), patterns...)
		}))
		return browse(t, "http://"+addr+"/?paused", name)
	}

	page := look("healthy", "<h1>healthy", `per second</dt><dd>[1-9]`)
	mustMatch(t, page.text("title"), "^healthy")
	mustMatch(t, page.text("#quorum"), `\d active`, `following.*following`)
	mustMatch(t, page.text("#groups"), `billing empty orders 1,234`, `x\\u\{1b\}\[2J\\nforged.*<script>document.title=1</script><img src=x> empty`)
	mustEqual(t, []string{page.tiles()}, []string{"24 42 0 0"})
	if len(page.all("script"))+len(page.all("img")) > 0 {
		t.Fatal("a group's name became markup")
	}

	c.run("topic delete scratch --yes")
	r.Node(3).Kill()
	page = look("degraded", "<h1>degraded", "is fenced", "Voter 3", "21 partitions are")
	mustMatch(t, page.text("#brokers"), `3 fenced`)
	mustEqual(t, []string{page.tiles()}, []string{"21 21 21 0"})

	r.Node(2).Kill()
	page = look("critical", "<h1>critical")
	mustMatch(t, page.text("#verdict"), "No active controller", "offline", "under min ISR", "Broker 2 .* is unreachable")
	r.Node(1).Kill()
	look("unreachable", "<h1>unreachable")

	request, err := http.NewRequest(http.MethodGet, "http://"+addr, nil)
	must(t, err)
	request.Host = "rebound.example"
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	mustMatch(t, response.Status, "^421")
}
