package oauth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"time"

	"golang.org/x/oauth2"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

const (
	deviceGrant = "urn:ietf:params:oauth:grant-type:device_code"
	// pollStep is the interval if the issuer gives none, and what slow_down adds to it.
	pollStep       = 5 * time.Second
	maxPollSeconds = 300
)

// deviceFlow is the device authorization grant (RFC 8628). x/oauth2's own version cannot be cancelled
// while it asks for the code, and sends no client secret or assertion with that request.
func (a *account) deviceFlow(ctx context.Context, p Person, at *issuer) (*oauth2.Token, error) {
	if at.DeviceEndpoint == "" {
		return nil, refusal("the issuer %s has no device login; log in with a browser, which may be on another machine",
			at.name)
	}
	// Many issuers register no client without a redirect, though this one will not be used.
	redirectURI := cmp.Or(a.client.Server.OAuth.RedirectURI, "http://127.0.0.1/callback")
	if err := a.register(ctx, at, redirectURI, deviceGrant); err != nil {
		return nil, err
	}
	offer, err := a.requestCode(ctx, at)
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	code := DeviceCode{
		URL: offer.VerificationURI, CompleteURL: offer.VerificationURIComplete,
		Code: redact.Printable(offer.UserCode), Expiry: offer.Expiry,
	}
	shown := callHost("Options.DeviceLogin", func() (struct{}, error) { return struct{}{}, p.ShowCode(ctx, code) })
	return a.poll(ctx, offer, shown)
}

func (a *account) requestCode(ctx context.Context, at *issuer) (*oauth2.DeviceAuthResponse, error) {
	body, err := a.post(ctx, "a device code", at.DeviceEndpoint, a.loginParams())
	if err != nil {
		return nil, err
	}
	offer := &oauth2.DeviceAuthResponse{}
	if json.Unmarshal(body, offer) != nil || offer.DeviceCode == "" || offer.UserCode == "" {
		return nil, unavailable("the issuer %s answered with something that is not a device code", at.name)
	}
	if err := a.network.checkPage(ctx, offer.VerificationURI); err != nil {
		return nil, err
	}
	if offer.VerificationURIComplete != "" {
		err = a.network.checkPage(ctx, offer.VerificationURIComplete)
	}
	return offer, err
}

// poll asks for the token until the person has answered, the code has expired or showing it has failed.
func (a *account) poll(ctx context.Context, offer *oauth2.DeviceAuthResponse, shown <-chan answer[struct{}],
) (*oauth2.Token, error) {
	interval := pollStep
	if offer.Interval > 0 {
		interval = time.Duration(min(offer.Interval, maxPollSeconds)) * time.Second
	}
	expired := make(chan struct{})
	if !offer.Expiry.IsZero() {
		stop := timing.AfterFunc(time.Until(offer.Expiry), func() { close(expired) })
		defer stop()
	}
	next := time.NewTimer(interval)
	defer next.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-expired:
			return nil, loginNeeded("the code expired before it was entered")
		case answer := <-shown:
			if answer.err != nil {
				return nil, answer.err
			}
			continue
		case <-next.C:
		}
		token, err := a.requestToken(ctx, url.Values{"grant_type": {deviceGrant}, "device_code": {offer.DeviceCode}})
		switch code := errorCode(err); {
		case code == errPending:
		case code == errSlowDown, code == "" && mayPass(err): // one lost request should not cost the person their login
			interval += pollStep
		default:
			return token, err
		}
		next.Reset(interval)
	}
}

func mayPass(err error) bool {
	failure, known := errors.AsType[*fault.Error](err)
	return known && failure.Cause == fault.TokenUnavailable
}
