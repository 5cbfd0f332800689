package harness

import (
	"context"
	"fmt"
	"time"
)

// Patience bounds every wait. It is long because it only matters when something is broken or the machine is busy.
const Patience = 2 * time.Minute

const attemptTimeout = 5 * time.Second

// Await repeats attempt until it succeeds, and otherwise returns its last error.
func Await(what string, attempt func(context.Context) error) error {
	for began := time.Now(); ; {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
		err := attempt(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if _, hopeless := err.(fatal); hopeless || time.Since(began) > Patience {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		// A share of the wait so far, which is how exact a time that is measured with this will be.
		time.Sleep(min(max(time.Since(began)/20, 10*time.Millisecond), 250*time.Millisecond))
	}
}

// fatal ends an Await at once.
type fatal struct{ error }
