# frozen_string_literal: true

require_relative "note"

module Unstale
  module Fill
    # The answer to a fill. It is given just inside the session middleware, which then saves the session as usual.
    module Answer
      ASKED = "unstale.fill" # in the env: what the proxy asked for
      # No server on the way is to keep or compress it.
      HEADERS = {
        "content-type" => "application/json", "content-encoding" => "identity",
        "cache-control" => "private, no-store, no-transform"
      }.freeze

      class << self
        # The answer, or nil if the site is to render the page. After an error here the site renders too, and deals with
        # that error in its own way.
        def to(asked, env)
          note = Note.open(asked.note) or return
          request = ActionDispatch::Request.new(env)
          return unless page_suits?(request, note)

          body = JSON.generate(note["tokens"].map { |recipe| Tokens.make(request, *recipe) })
          [200, HEADERS.merge("unstale-fill" => asked.nonce, "content-length" => body.bytesize.to_s), [body]]
        rescue StandardError => e
          Rails.logger&.warn("unstale: a fill failed with #{e.class}, so the page is rendered")
          nil
        end

        private

        def page_suits?(request, note)
          note["keys"].all? { |key| request.session[key].nil? } &&
            note["browsers"].none? { |versions| Browsers.blocked?(request, versions) }
        end
      end
    end
  end
end
