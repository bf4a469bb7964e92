package addons

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
)

const (
	// lockKey holds, in the state, who is changing the addons and how often they have said so. No clock is trusted.
	lockKey   = "lock"
	lockPulse = 2 * time.Second
	// lockSilence is how long a lock must stay the same for its run to count as dead.
	lockSilence = 5 * lockPulse
)

// lock keeps two runs from changing the addons at once. The hosts' own locks do not bind a run that has only a kubeconfig.
type lock struct {
	// dead is a lock that has been seen to stay the same.
	dead string
	// release is set while the lock is held.
	release func()
}

// awaitLock returns the state's version at which nobody has the lock, or "" if there is no state.
func (d *Deployer) awaitLock(ctx context.Context) (version string, _ error) {
	first := ""
	for deadline := time.Now().Add(lockSilence); ; {
		var secret kube.Secret
		if _, err := d.api().Find(ctx, StatePath(d.stateNamespace()), &secret); err != nil {
			return "", err
		}
		holder := string(secret.Data[lockKey])
		first = cmp.Or(first, holder)
		switch {
		case holder != first:
			who, _, _ := strings.Cut(first, "\n")
			return "", engine.Explain(fmt.Errorf("another run is changing the addons: %s", who), nil, "wait for that run to end, then run the same command again")
		case holder == "" || holder == d.lock.dead || time.Now().After(deadline):
			d.lock.dead = holder
			return secret.Metadata.ResourceVersion, nil
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(lockPulse / 4):
		}
	}
}

func (d *Deployer) takeLock(ctx context.Context) error {
	if d.lock.release != nil {
		return nil
	}
	sign := func() []byte { return []byte(d.options.Operator + "\n" + rand.Text()) }
	path := StatePath(d.stateNamespace())
	for {
		version, err := d.awaitLock(ctx)
		if err != nil {
			return err
		}
		secret := kube.Secret{Metadata: kube.Metadata{Name: stateSecretName, ResourceVersion: version}, Data: appliedState{lockKey: sign()}}
		if version == "" {
			err = d.api().Create(ctx, kube.CorePath(d.stateNamespace(), "secrets", ""), secret)
		} else {
			err = d.api().PatchOnce(ctx, path, secret)
		}
		if err == nil {
			break
		} else if !errors.Is(err, kube.ErrConflict) && !kube.IsTransient(err) {
			return err
		}
		d.lock.dead = string(secret.Data[lockKey]) // It may have been written all the same.
	}
	beating, stop := context.WithCancel(context.WithoutCancel(ctx))
	var heart sync.WaitGroup
	heart.Go(func() {
		for ticks := time.Tick(lockPulse); ; {
			select {
			case <-beating.Done():
				return
			case <-ticks:
				_ = d.api().PatchOnce(beating, path, kube.Secret{Data: appliedState{lockKey: sign()}})
			}
		}
	})
	d.lock.release = func() {
		stop()
		heart.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockPulse)
		defer cancel()
		_ = d.api().PatchOnce(ctx, path, kube.Secret{Data: appliedState{lockKey: nil}}) // Else the next run waits it out.
	}
	return nil
}

// locked makes work take the lock first.
func (d *Deployer) locked(work engine.Work) engine.Work {
	if len(work) > 0 {
		apply := work[0].Apply
		work[0].Apply = func(ctx context.Context) error {
			if err := d.takeLock(ctx); err != nil {
				return err
			}
			return apply(ctx)
		}
	}
	return work
}

// Close gives up the lock, if this run has taken it.
func (d *Deployer) Close() {
	if d.lock.release != nil {
		d.lock.release()
		d.lock.release = nil
	}
}
