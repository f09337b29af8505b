# frozen_string_literal: true

module Unstale
  # The header with which the proxy, or another site's agent, asks for a log.
  module Signing
    ASKING = /\A(1|call) (\d{1,12}) (\h{32}) (\h{64})\z/
    MAX_AGE_SECONDS = 60

    class << self
      # A new nonce, and the header. With a method it is for a call to an API, and without for a greeting.
      def ask(target, method = nil)
        words = [method ? "call" : "1", Unstale.now.to_i, nonce = SecureRandom.hex(16)]
        [nonce, [*words, signature(*words, *method, target)].join(" ")]
      end

      # The nonce, and whether this is a call. Nil unless it was signed lately, for this very target.
      def verify(header, target, method)
        kind, time, nonce, given = ASKING.match(header.b)&.captures
        return unless given && (Unstale.now - time.to_i).abs <= MAX_AGE_SECONDS

        is_call = kind == "call"
        expected = signature(kind, time, nonce, *(method if is_call), target)
        [nonce, is_call] if OpenSSL.fixed_length_secure_compare(expected, given)
      end

      private

      def signature(*words)
        Renders.aside { OpenSSL::HMAC.hexdigest("SHA256", Unstale.secret, words.map { |word| word.to_s.b }.join(" ")) }
      end
    end
  end
end
