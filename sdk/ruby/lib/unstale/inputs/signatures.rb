# frozen_string_literal: true

require "time"

module Unstale
  module Inputs
    # Signatures that expire. A page that checked one, or that holds one in a link, must not outlive it.
    # We look at the text that OpenSSL is asked to sign, so the library does not matter.
    module Signatures
      MAX_BYTES = 100_000
      SIGNED_URL = /\A(?:AWS4|GOOG4)-[A-Z0-9-]+\n|"AWS:EpochTime"/n # of S3 and its kin, or CloudFront
      # A message of Rails's, or the head and the claims of a JWT.
      ENCODED = %r{\A(?:e[\w-]+\.)?([\w+/-]+)=*\z}n
      RAILS_EXPIRY = /_rails.*exp.{1,12}?(\d{4}-\d\d-\d\dT[\d:.]+Z)/mn
      JWT_TIME = /"(exp|nbf)": ?(\d+)/n

      def self.install
        OpenSSL::HMAC.singleton_class.prepend(hooks(%i[digest hexdigest]))
        OpenSSL::PKey::PKey.prepend(hooks(%i[sign verify]))
      end

      # In each of these methods the text is the last string.
      def self.hooks(names)
        Module.new do
          names.each do |name|
            define_method(name) do |*args|
              render = Renders.current
              Renders.guarded { Signatures.note(render, args.grep(String).last.to_s) } if render
              super(*args)
            end
            ruby2_keywords name
          end
        end
      end

      def self.note(render, signed)
        text = signed.byteslice(0, MAX_BYTES).b
        render.doubt("signature", "a signed URL") if SIGNED_URL.match?(text)
        present = Unstale.now
        times_in(text).each do |kind, time|
          render.doubt("signature", "a token that expires")
          # Checking a token signs it again, so we cannot tell a check from a new token that the page shows. End the
          # page's life halfway through the token's, so that the last visitor still has time to use it.
          render.expire_at(kind == "exp" ? (present + time) / 2 : time) if time > present
        end
      end

      def self.times_in(text)
        decoded = text[ENCODED, 1]&.tr("-_", "+/")&.unpack1("m") or return []
        expiry = decoded[RAILS_EXPIRY, 1]
        expiry ? [["exp", Time.iso8601(expiry).to_f]] : decoded.scan(JWT_TIME).map { |kind, time| [kind, time.to_i] }
      end
    end
  end
end
